//! The bytes of a connection: a preamble, and then packets. A packet is its length in four bytes, and then some messages,
//! each after its own length as a varint.

use prost::{Message, bytes::Bytes};

use crate::{
    exception::Exception,
    hadoop::{
        Operation, RequestHeader, RpcErrorCode, RpcKind, RpcRequestHeader, RpcResponseHeader, RpcSasl,
        RpcStatus,
    },
};

pub const VERSION: u8 = 9;

// Call ids that are not calls.
const NO_CALL: i32 = -1;
const CONTEXT: i32 = -3;
const PING: i32 = -4;
const SASL: i32 = -33;

/// Replies echo it, so it must not be long.
const CLIENT_ID_BYTES: usize = 16;

/// What the first seven bytes announce.
#[derive(Debug, PartialEq, Eq)]
pub enum Preamble {
    Sasl,
    /// It will only claim a name.
    Simple,
    OtherVersion(u8),
    HttpGet,
    Foreign,
}

#[derive(Debug, PartialEq)]
pub enum Packet {
    Sasl(RpcSasl),
    /// A ping, or the connection's context. That names a user, but only the token is believed.
    Nothing,
    Call {
        caller: Caller,
        header: RequestHeader,
        body: Bytes,
    },
}

/// What a reply must echo.
#[derive(Debug, PartialEq, Eq)]
pub struct Caller {
    call_id: i32,
    client_id: Vec<u8>,
    retry_count: Option<i32>,
}

impl Preamble {
    pub fn parse(bytes: [u8; 7]) -> Self {
        match bytes {
            [b'h', b'r', b'p', b'c', VERSION, _, auth] if auth.cast_signed() == SASL as i8 => Self::Sasl,
            [b'h', b'r', b'p', b'c', VERSION, ..] => Self::Simple,
            [b'h', b'r', b'p', b'c', version, ..] => Self::OtherVersion(version),
            [b'G', b'E', b'T', b' ', ..] => Self::HttpGet,
            _ => Self::Foreign,
        }
    }
}

impl Packet {
    /// Reads what follows a packet's length.
    pub fn parse(mut bytes: Bytes) -> Result<Self, Exception> {
        let header: RpcRequestHeader = next_message(&mut bytes)?;
        match header.call_id {
            SASL => Ok(Self::Sasl(next_message(&mut bytes)?)),
            CONTEXT | PING => Ok(Self::Nothing),
            ..0 => Err(bad_header("its call id is negative")),
            _ if header.rpc_kind() != RpcKind::ProtocolBuffer => {
                Err(bad_header("its call is not in protobuf"))
            }
            _ if header.rpc_op() != Operation::FinalPacket => Err(bad_header("its call is in several parts")),
            _ if header.client_id.len() > CLIENT_ID_BYTES => Err(bad_header("its client id is too long")),
            call_id => Ok(Self::Call {
                caller: Caller { call_id, client_id: header.client_id, retry_count: header.retry_count },
                header: next_message(&mut bytes)?,
                body: next_part(&mut bytes)?,
            }),
        }
    }
}

impl Caller {
    /// The packet that answers its call.
    pub fn reply(self, result: Result<Vec<u8>, Exception>) -> Vec<u8> {
        match result {
            Ok(body) => packet(&[&self.header(RpcStatus::Success, None), &body]),
            Err(mut exception) => {
                // Those from here up say that the connection is over.
                if exception.code >= RpcErrorCode::FatalUnknown {
                    exception.code = RpcErrorCode::ErrorApplication;
                }
                packet(&[&self.header(RpcStatus::Error, Some(exception))])
            }
        }
    }

    fn connection(call_id: i32) -> Self {
        Self { call_id, client_id: Vec::new(), retry_count: None }
    }

    fn header(self, status: RpcStatus, exception: Option<Exception>) -> Vec<u8> {
        let header = RpcResponseHeader {
            call_id: self.call_id.cast_unsigned(),
            status: status.into(),
            server_ipc_version_num: Some(VERSION.into()),
            exception_class_name: exception.as_ref().map(|it| it.class.into()),
            error_detail: exception.as_ref().map(|it| it.code.into()),
            error_msg: exception.map(|it| it.message),
            client_id: Some(self.client_id),
            retry_count: self.retry_count,
        };
        header.encode_to_vec()
    }
}

/// The packet with the server's step of a login.
pub fn sasl(message: &RpcSasl) -> Vec<u8> {
    Caller::connection(SASL).reply(Ok(message.encode_to_vec()))
}

/// A connection's last packet. The client fails all its calls with this exception.
pub fn fatal(exception: Exception) -> Vec<u8> {
    packet(&[&Caller::connection(NO_CALL).header(RpcStatus::Fatal, Some(exception))])
}

/// A whole packet, from its encoded messages.
pub fn packet(messages: &[&[u8]]) -> Vec<u8> {
    let mut packet = vec![0; 4];
    for message in messages {
        prost::encoding::encode_varint(message.len() as u64, &mut packet);
        packet.extend_from_slice(message);
    }
    let length = (packet.len() - 4) as u32;
    packet[..4].copy_from_slice(&length.to_be_bytes());
    packet
}

fn next_message<M: Message + Default>(bytes: &mut Bytes) -> Result<M, Exception> {
    M::decode(next_part(bytes)?).map_err(|error| Exception::malformed(format!("a packet is bad: {error}")))
}

fn next_part(bytes: &mut Bytes) -> Result<Bytes, Exception> {
    match prost::decode_length_delimiter(&mut *bytes) {
        Ok(length) if length <= bytes.len() => Ok(bytes.split_to(length)),
        _ => Err(Exception::malformed("a packet is bad: it ends before its messages do")),
    }
}

fn bad_header(problem: &str) -> Exception {
    let exception = Exception::malformed(format!("a packet is bad: {problem}"));
    Exception { code: RpcErrorCode::FatalInvalidRpcHeader, ..exception }
}
