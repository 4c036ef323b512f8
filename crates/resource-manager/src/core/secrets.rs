//! Users' secrets. A value leaves only for a node on which a job that names it has been placed.

use std::collections::{BTreeMap, BTreeSet};

use heddle_protocol::{
    JobId,
    spec::{Invalid, SECRET_LIMIT, SECRETS_PER_JOB, check_name},
    wire::{JobSpec, PutSecretRequest, SecretNames, Secrets, claims},
};

use super::{Core, users::name_of};
use crate::{records::RecordKey, refusal::Refusal};

const SECRETS_PER_USER: usize = 1000;
/// What fits in one message, and is more than the secrets of any one spec take.
const REPLY_BYTES: usize = 3800 * 1024;

impl Core {
    /// Tasks that are running keep the value that they started with.
    pub fn put_secret(
        &mut self,
        caller: &claims::Client,
        request: PutSecretRequest,
    ) -> Result<SecretNames, Refusal> {
        let (user, PutSecretRequest { name, value }) = (name_of(caller), request);
        let bad = |what, problem| Refusal::BadRequest { what, problem };
        check_name(&name).map_err(|problem| bad("a secret's name", problem))?;
        let secrets = self.secrets.entry(user.to_owned()).or_default();
        match value {
            Some(value) if value.len() as u64 > SECRET_LIMIT.0 => {
                return Err(bad("the secret", format!("is larger than the limit of {SECRET_LIMIT}")));
            }
            Some(_) if secrets.len() >= SECRETS_PER_USER && !secrets.contains_key(&name) => {
                return Err(bad("a user", format!("may have at most {SECRETS_PER_USER} secrets")));
            }
            Some(value) => {
                self.journal.put(RecordKey::Secret(user, &name), &value);
                secrets.insert(name, value);
            }
            None => {
                self.journal.delete(RecordKey::Secret(user, &name));
                secrets.remove(&name);
            }
        }
        Ok(self.list_secrets(caller))
    }

    pub fn list_secrets(&self, caller: &claims::Client) -> SecretNames {
        SecretNames {
            names: self
                .secrets
                .get(name_of(caller))
                .into_iter()
                .flat_map(|secrets| secrets.keys().cloned())
                .collect(),
        }
    }

    /// Those of the secrets that a job's versions name which still exist.
    pub fn secrets_for(&self, node: &claims::Node, id: JobId) -> Result<Secrets, Refusal> {
        let job = self.job(id)?;
        self.require_placed_on(job, node)?;
        let (mut values, mut bytes) = (BTreeMap::new(), 0);
        for name in job.kept_specs().flat_map(secret_names) {
            if let Some(value) = self.secret(job.user(), name)
                && !values.contains_key(name)
                && bytes + value.len() <= REPLY_BYTES
            {
                bytes += value.len();
                values.insert(name.to_owned(), value.clone());
            }
        }
        Ok(Secrets { values })
    }

    pub(super) fn check_secrets(&self, user: &str, spec: &JobSpec) -> Result<(), Refusal> {
        let named: BTreeSet<_> = secret_names(spec).collect();
        if named.len() > SECRETS_PER_JOB {
            let problem = format!("of all the roles are more than the limit of {SECRETS_PER_JOB}");
            return Err(Invalid::new("secrets", problem).into());
        }
        let missing = named.into_iter().find(|name| self.secret(user, name).is_none());
        missing.map_or(Ok(()), |name| Err(Refusal::NoSuchSecret(name.to_owned())))
    }

    fn secret(&self, user: &str, name: &str) -> Option<&Vec<u8>> {
        self.secrets.get(user)?.get(name)
    }
}

fn secret_names(spec: &JobSpec) -> impl Iterator<Item = &str> {
    spec.launches().flat_map(|launch| launch.secret_names())
}
