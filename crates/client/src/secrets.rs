//! A user's secrets. Their values go to the cluster, and come back only inside that user's tasks.

use heddle_protocol::wire::{ListSecretsRequest, PutSecretRequest};

use crate::{Client, Error};

impl Client {
    /// Stores one of your secrets, or replaces it. Tasks that are running keep the old value.
    pub async fn set_secret(&self, name: &str, value: impl Into<Vec<u8>>) -> Result<(), Error> {
        self.put_secret(PutSecretRequest { name: name.to_owned(), value: Some(value.into()) }).await
    }

    /// The names of your secrets, in order.
    pub async fn secrets(&self) -> Result<Vec<String>, Error> {
        let reply = self
            .call(ListSecretsRequest {}, async |mut cluster, request| cluster.list_secrets(request).await);
        Ok(reply.await?.names)
    }

    /// Deletes one of your secrets. It fails with [`Error::NotFound`] if you have none of that name.
    pub async fn delete_secret(&self, name: &str) -> Result<(), Error> {
        // The deletion cannot tell us, since it has to be safe to repeat.
        if !self.secrets().await?.iter().any(|known| known == name) {
            return Err(Error::NotFound(format!(
                "you have no secret named `{}`\nhint: `heddle secret list` shows yours",
                name.escape_debug()
            )));
        }
        self.put_secret(PutSecretRequest { name: name.to_owned(), value: None }).await
    }

    async fn put_secret(&self, request: PutSecretRequest) -> Result<(), Error> {
        self.call(request, async |mut cluster, request| cluster.put_secret(request).await).await.map(drop)
    }
}
