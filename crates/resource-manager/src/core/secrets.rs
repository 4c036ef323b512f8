//! Users' secrets. A value leaves only for a node on which a job that names it has been placed.

use heddle_protocol::{
    JobId,
    spec::{SECRET_LIMIT, check_name},
    wire::{JobSpec, PutSecretRequest, SecretNames, Secrets, claims},
};

use super::{Core, users::name_of};
use crate::{records::RecordKey, refusal::Refusal};

const SECRETS_PER_USER: usize = 1000;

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

    /// Those of the secrets that a job names which still exist.
    pub fn secrets_for(&self, node: &claims::Node, id: JobId) -> Result<Secrets, Refusal> {
        let job = self.job(id)?;
        if !self.is_placed_on(job, node) {
            return Err(job.not_yours());
        }
        let named = job.spec().launch.iter().flat_map(|launch| launch.secret_names());
        Ok(Secrets {
            values: named
                .filter_map(|name| Some((name.to_owned(), self.secret(job.user(), name)?.clone())))
                .collect(),
        })
    }

    pub(super) fn check_secrets(&self, user: &str, spec: &JobSpec) -> Result<(), Refusal> {
        let mut named = spec.launch.iter().flat_map(|launch| launch.secret_names());
        named
            .find(|name| self.secret(user, name).is_none())
            .map_or(Ok(()), |name| Err(Refusal::NoSuchSecret(name.to_owned())))
    }

    fn secret(&self, user: &str, name: &str) -> Option<&Vec<u8>> {
        self.secrets.get(user)?.get(name)
    }
}
