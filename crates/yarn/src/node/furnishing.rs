//! What a contract comes to in a container's folder: its script and its tokens.

use std::{collections::BTreeMap, path::Path};

use heddle_protocol::{
    ContainerId,
    contract::{Furnishing, SCRIPT, Setting, TEMPORARY},
    token::claims_in,
    wire::{Claims, claims::Holder},
};
use prost::Message;

use super::Serving;
use crate::{
    credentials::Credentials,
    ids,
    launch::{
        Contract, LOG_FOLDER, TOKENS_FILE,
        script::{self, Surroundings},
    },
    placing::Stamp,
    tokens::{self, Purpose},
};

const DAMAGED_TOKEN: &str = "its master's token cannot be read";

pub fn of(contract: &[u8], setting: &Setting<'_>, serving: &Serving) -> Result<Vec<Furnishing>, String> {
    let contract = Contract::decode(contract).map_err(|_| "its launch context cannot be read")?;
    let mut credentials = Credentials::parse(&contract.credentials).map_err(|bad| bad.message)?;
    let mut attempt = Stamp::from(setting.status.revision.unwrap_or_default()).attempt;
    if let Some(native) = setting.master_token {
        attempt = attempt_in(native).ok_or(DAMAGED_TOKEN)?;
        // A master's client fills in the first one's service by itself.
        for (purpose, service) in [(Purpose::Master, ""), (Purpose::Client, &*serving.token_service)] {
            let token = tokens::derive(native, purpose, Some(contract.application), None, service);
            credentials.remove(|given| given.kind == purpose.kind());
            credentials.add(service, token.ok_or(DAMAGED_TOKEN)?);
        }
    }
    let around = Surroundings {
        defaults: &serving.inheritance.variables,
        fixed: fixed_variables(&contract, attempt, setting, &serving.address),
        log_folder: &text(&setting.home.join(LOG_FOLDER)),
        java_release: serving.inheritance.java_release,
    };
    Ok(vec![
        Furnishing::File(SCRIPT, script::write(&contract, &around)?.into()),
        Furnishing::File(TOKENS_FILE, credentials.to_bytes()),
        Furnishing::Folder(LOG_FOLDER),
        Furnishing::Folder(TEMPORARY),
    ])
}

fn fixed_variables(
    contract: &Contract,
    attempt: u32,
    setting: &Setting<'_>,
    address: &str,
) -> BTreeMap<&'static str, String> {
    let (&Setting { status, user, home, job_folder, .. }, node) = (setting, ids::node_id(address));
    let container = ids::container(contract.application, attempt, ContainerId(status.container));
    let mut variables = BTreeMap::from([
        ("CONTAINER_ID", container.to_string()),
        ("HADOOP_TOKEN_FILE_LOCATION", text(&home.join(TOKENS_FILE))),
        ("HOME", text(home)),
        ("LOCAL_DIRS", text(job_folder)),
        ("LOCAL_USER_DIRS", text(job_folder)),
        ("LOGNAME", user.into()),
        ("LOG_DIRS", text(&home.join(LOG_FOLDER))),
        ("NM_HOST", node.host().into()),
        // A node has no web server, but masters want a number.
        ("NM_HTTP_PORT", node.port().to_string()),
        ("NM_PORT", node.port().to_string()),
        ("PWD", text(home)),
        ("USER", user.into()),
    ]);
    if let Some(submitted_at_ms) = contract.submitted_at_ms {
        variables.insert("APPLICATION_WEB_PROXY_BASE", format!("/proxy/{}", contract.application));
        variables.insert("APP_SUBMIT_TIME_ENV", submitted_at_ms.to_string());
    }
    variables
}

fn attempt_in(master_token: &str) -> Option<u32> {
    match Claims::decode(&*claims_in(master_token)?).ok()?.holder? {
        Holder::Master(master) => Some(master.attempt),
        _ => None,
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}
