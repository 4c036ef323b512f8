//! Errors as Hadoop's clients take them. A client throws the Java class that is named, so the name decides what it does next.

use heddle_protocol::transport::is_transient;
use tonic::{Code, Status};

use crate::hadoop::{RpcErrorCode, SerializedException};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Exception {
    /// The full name of a Java class.
    pub class: &'static str,
    pub message: String,
    pub(crate) code: RpcErrorCode,
}

macro_rules! classes {
    ($($(#[$doc:meta])* $name:ident: $class:literal, $code:ident;)*) => {
        impl Exception {$(
            $(#[$doc])*
            pub fn $name(message: impl Into<String>) -> Self {
                let class = concat!("org.apache.hadoop.", $class);
                Self { class, message: message.into(), code: RpcErrorCode::$code }
            }
        )*}
    };
}

classes! {
    /// Anything that has no class of its own. It is not tried again.
    yarn: "yarn.exceptions.YarnException", ErrorApplication;
    /// A resource manager's client tries again, at the next one if it knows of several.
    standby: "ipc.StandbyException", ErrorApplication;
    /// A node's client tries again.
    retriable: "ipc.RetriableException", ErrorApplication;
    application_not_found: "yarn.exceptions.ApplicationNotFoundException", ErrorApplication;
    /// A master shuts down.
    attempt_not_found: "yarn.exceptions.ApplicationAttemptNotFoundException", ErrorApplication;
    container_not_found: "yarn.exceptions.ContainerNotFoundException", ErrorApplication;
    /// A master registers again, and repeats its requests.
    not_registered: "yarn.exceptions.ApplicationMasterNotRegisteredException", ErrorApplication;
    invalid_master_request: "yarn.exceptions.InvalidApplicationMasterRequestException", ErrorApplication;
    invalid_resource_request: "yarn.exceptions.InvalidResourceRequestException", ErrorApplication;
    invalid_aux_service: "yarn.exceptions.InvalidAuxServiceException", ErrorApplication;
    access_denied: "security.AccessControlException", FatalUnauthorized;
    invalid_token: "security.token.SecretManager$InvalidToken", FatalUnauthorized;
    no_such_method: "ipc.RpcNoSuchMethodException", ErrorNoSuchMethod;
    no_such_protocol: "ipc.RpcNoSuchProtocolException", ErrorNoSuchProtocol;
    protocol_version: "ipc.RPC$VersionMismatch", ErrorRpcVersionMismatch;
    ipc_version: "ipc.RPC$VersionMismatch", FatalVersionMismatch;
    /// Not one of the classes in `ipc`, for which a client would send it again and again.
    too_long: "yarn.exceptions.YarnException", FatalDeserializingRequest;
    /// Bytes that are not what they should be.
    malformed: "ipc.RpcServerException", FatalDeserializingRequest;
}

impl Exception {
    /// Whether it is of the class that `constructor` makes, as in `error.is(Exception::standby)`.
    pub fn is(&self, constructor: fn(String) -> Self) -> bool {
        self.class == constructor(String::new()).class
    }
}

impl From<Status> for Exception {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unauthenticated => Self::invalid_token(status.message()),
            Code::PermissionDenied => Self::access_denied(status.message()),
            _ if is_transient(&status) => Self::standby(status.message()),
            _ => Self::yarn(status.message()),
        }
    }
}

/// For the failure of one container among several.
impl From<Exception> for SerializedException {
    fn from(Exception { class, message, .. }: Exception) -> Self {
        Self { message: Some(message), trace: Some(String::new()), class_name: Some(class.into()) }
    }
}
