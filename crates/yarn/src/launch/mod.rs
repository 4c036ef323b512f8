//! YARN's launch contract. A launch context is translated where it is received, and carried out on its node.
//!
//! `resources` become native ones. The rest travels as a [`Contract`], from which the node makes a `script`, with
//! the `variables` in order and the `logs` led to the container's own.

mod logs;
mod resources;
pub(crate) mod script;
mod variables;

use std::collections::BTreeMap;

use heddle_protocol::{
    Time,
    launch::Given,
    wire::{ApplicationId, Launch, Relaunch},
};
use prost::Message;

use crate::{
    credentials::Credentials,
    exception::Exception,
    hadoop::{ContainerLaunchContext, ContainerRetryContext, ContainerRetryPolicy},
    tokens::Purpose,
};

/// The variable by which a container asks for an image.
const RUNTIME: &str = "YARN_CONTAINER_RUNTIME_TYPE";
/// In a container's folder.
pub(crate) const TOKENS_FILE: &str = "container_tokens";
pub(crate) const LOG_FOLDER: &str = ".logs";
/// Hadoop's quarter of a second is too short for a JVM's shutdown hooks on a busy node.
const STOP_GRACE_MS: u64 = 2000;

/// What is in a `Launch.contract`. It is stored, so no field is ever renumbered.
#[derive(Message)]
#[prost(skip_debug)]
pub(crate) struct Contract {
    #[prost(message, required, tag = "1")]
    pub application: ApplicationId,
    /// Shell text: the context's commands, joined by spaces.
    #[prost(string, tag = "2")]
    pub command: String,
    /// The values are shell text too.
    #[prost(btree_map = "string, string", tag = "3")]
    pub environment: BTreeMap<String, String>,
    #[prost(bytes, tag = "4")]
    pub credentials: Vec<u8>,
    /// Only a master's has it.
    #[prost(uint64, optional, tag = "5")]
    pub submitted_at_ms: Option<u64>,
}

/// `submitted_at` is for a master, and absent for any other container.
pub fn translate(
    context: ContainerLaunchContext,
    application: ApplicationId,
    submitted_at: Option<Time>,
) -> Result<Launch, Exception> {
    if let Some(service) = context.service_data.first() {
        return Err(Exception::invalid_aux_service(format!(
            "The auxService:{:.100} does not exist\n\
             hint: Heddle's nodes have no plug-ins; for Spark, set spark.shuffle.service.enabled=false and \
             spark.dynamicAllocation.shuffleTracking.enabled=true",
            service.key().escape_debug().to_string()
        )));
    }
    let mut credentials = Credentials::parse(context.tokens())?;
    // A submitter's own token could do all that they can. A master's is already limited to its application.
    credentials.remove(|token| submitted_at.is_some() && token.kind == Purpose::Client.kind());
    let contract = Contract {
        application,
        command: context.command.join(" "),
        environment: context.environment.iter().map(|it| (it.key().into(), it.value().into())).collect(),
        credentials: credentials.to_bytes(),
        submitted_at_ms: submitted_at.map(|time| time.0 / 1000),
    };
    contract.check().map_err(Exception::yarn)?;
    let launch = Launch {
        contract: contract.encode_to_vec(),
        resources: resources::translate(&context.local_resources).map_err(Exception::yarn)?,
        limit_memory: true,
        stop_grace_ms: STOP_GRACE_MS,
        // A master that fails has a new attempt instead.
        relaunch: context.container_retry_context.filter(|_| submitted_at.is_none()).and_then(relaunch),
        ..Launch::default()
    };
    launch.validate(Given::default()).map_err(|bad| Exception::yarn(format!("bad launch context: {bad}")))?;
    Ok(launch)
}

impl Contract {
    fn check(&self) -> Result<(), String> {
        let is_name = |name: &str| variables::name_at(name).is_some_and(|found| found == name);
        if self.command.trim().is_empty() {
            Err("the launch context has no command".into())
        } else if let Some(name) = self.environment.keys().find(|name| !is_name(name)) {
            let name = name.escape_debug().to_string();
            Err(format!("bash cannot have a variable named `{name:.100}`\nhint: use letters, digits and `_`"))
        } else if self.environment.get(RUNTIME).is_some_and(|it| ["docker", "runc"].contains(&it.trim())) {
            Err(format!(
                "Heddle cannot run a container in an image\nhint: leave out {RUNTIME}, to run on the node"
            ))
        } else if self.texts().any(|text| text.contains('\0')) {
            Err("the launch context has a NUL in its command or in a variable".into())
        } else {
            Ok(())
        }
    }

    /// All of its shell text.
    fn texts(&self) -> impl Iterator<Item = &str> {
        [&self.command].into_iter().chain(self.environment.values()).map(String::as_str)
    }
}

fn relaunch(retry: ContainerRetryContext) -> Option<Relaunch> {
    let codes = match retry.retry_policy() {
        ContainerRetryPolicy::NeverRetry => return None,
        ContainerRetryPolicy::RetryOnAllErrors => Vec::new(),
        ContainerRetryPolicy::RetryOnSpecificErrorCodes if retry.error_codes.is_empty() => return None,
        ContainerRetryPolicy::RetryOnSpecificErrorCodes => retry.error_codes.clone(),
    };
    let interval_ms = retry.retry_interval().try_into().unwrap_or(0);
    Some(Relaunch { codes, most: retry.max_retries(), interval_ms })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hadoop::{StringBytesMap, StringStringMap, Token};

    fn running(command: &str) -> ContainerLaunchContext {
        ContainerLaunchContext { command: vec![command.into()], ..ContainerLaunchContext::default() }
    }

    #[test]
    fn what_cannot_run_is_refused_by_name() {
        let service_data = vec![StringBytesMap { key: Some("spark_shuffle".into()), value: None }];
        let environment = vec![StringStringMap { key: Some("a.b".into()), value: None }];
        for (context, expected) in [
            (running(" "), "has no command"),
            (running("a\0"), "has a NUL"),
            (running(&"a".repeat(300_000)), "256KiB"),
            (ContainerLaunchContext { service_data, ..running("true") }, "auxService:spark_shuffle does not"),
            (ContainerLaunchContext { environment, ..running("true") }, "named `a.b`"),
        ] {
            let refusal = translate(context, ApplicationId::default(), None).unwrap_err().message;
            assert!(refusal.contains(expected), "{refusal}");
        }
    }

    #[test]
    fn a_submitters_own_token_does_not_travel() {
        let mut credentials = Credentials::default();
        for kind in ["RM_DELEGATION_TOKEN", "S3A"] {
            credentials.add(kind, Token { kind: kind.into(), ..Token::default() });
        }
        let context = ContainerLaunchContext { tokens: Some(credentials.to_bytes()), ..running("true") };
        let launch = translate(context, ApplicationId::default(), Some(Time(1))).unwrap();
        let kept = Credentials::parse(&Contract::decode(&*launch.contract).unwrap().credentials).unwrap();
        assert_eq!(Vec::from_iter(kept.tokens().map(|token| &*token.kind)), ["S3A"]);
    }

    #[test]
    fn a_retry_context_becomes_a_relaunch() {
        for (policy, error_codes, expected) in [
            (ContainerRetryPolicy::NeverRetry, vec![3], None),
            (ContainerRetryPolicy::RetryOnAllErrors, vec![3], Some(vec![])),
            (ContainerRetryPolicy::RetryOnSpecificErrorCodes, vec![3], Some(vec![3])),
            (ContainerRetryPolicy::RetryOnSpecificErrorCodes, vec![], None),
        ] {
            let retry = ContainerRetryContext {
                retry_policy: Some(policy.into()),
                error_codes,
                ..Default::default()
            };
            assert_eq!(relaunch(retry).map(|it| it.codes), expected, "{policy:?}");
        }
    }
}
