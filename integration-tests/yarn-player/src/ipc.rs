//! A blocking client of Hadoop's IPC. It shares only the messages with the server.

use std::{
    io::{ErrorKind, Read, Write},
    net::TcpStream,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use heddle_yarn::{hadoop::*, ipc::Protocol};
use integration_tests::PATIENCE;
use md5::{Digest, Md5};
use prost::Message;

/// What a client that will log in sends first.
pub const PREAMBLE: &[u8] = b"hrpc\x09\x00\xdf";

const CONTEXT: i32 = -3;
const SASL: i32 = -33;

pub struct Connection {
    stream: TcpStream,
    protocol: Protocol,
    last_call: i32,
}

/// What a Java client would throw.
#[derive(Debug, PartialEq, Eq)]
pub struct Thrown {
    /// `EOFException` if the server hung up with no word.
    pub class: String,
    pub message: String,
}

pub trait Fails {
    /// Checks that it is an exception whose class ends in `class`, and whose message has these words.
    fn fails(self, class: &str, words: &str);
}

impl<T> Fails for Result<T, Thrown> {
    #[track_caller]
    fn fails(self, class: &str, words: &str) {
        let Err(thrown) = self else { panic!("it succeeded, and should have thrown {class}") };
        assert!(thrown.class.ends_with(class) && thrown.message.contains(words), "{thrown:?}");
    }
}

impl Connection {
    /// It has sent nothing yet.
    pub fn open(address: &str, protocol: Protocol) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).and_then(|()| stream.set_read_timeout(Some(PATIENCE))).unwrap();
        Self { stream, protocol, last_call: -1 }
    }

    pub fn log_in(address: &str, protocol: Protocol, token: &Token) -> Result<Self, Thrown> {
        let mut this = Self::open(address, protocol);
        this.send(PREAMBLE);
        let offer = this.sasl(RpcSasl { state: SaslState::Negotiate.into(), ..RpcSasl::default() })?;
        let auth = offer.auths.into_iter().find(|auth| auth.method == "TOKEN").unwrap();
        let nonce = str::from_utf8(auth.challenge()).unwrap().split("nonce=\"").nth(1).unwrap();
        let nonce = nonce.split('"').next().unwrap();

        let [user, password] =
            [&token.identifier, &token.password].map(|bytes| BASE64_STANDARD.encode(bytes));
        let md5 = |bytes: &[u8]| hex::encode(Md5::digest(bytes));
        let secret = Md5::digest(format!("{user}:default:{password}"));
        let session = md5(&[&secret[..], format!(":{nonce}:ours").as_bytes()].concat());
        let proof = |of: &[u8]| md5(format!("{session}:{nonce}:00000001:ours:auth:{}", md5(of)).as_bytes());
        let response = format!(
            "charset=utf-8,username=\"{user}\",realm=\"default\",nonce=\"{nonce}\",nc=00000001,cnonce=\"ours\",\
             digest-uri=\"/default\",maxbuf=65536,response={},qop=auth",
            proof(b"AUTHENTICATE:/default")
        );
        let expected = format!("rspauth={}", proof(b":/default"));
        let initiate =
            RpcSasl { state: SaslState::Initiate.into(), token: Some(response.into()), auths: vec![auth] };
        assert_eq!(this.sasl(initiate)?.token(), expected.as_bytes());
        this.send(&packet(CONTEXT, &[0]));
        Ok(this)
    }

    pub fn call<Reply: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<Reply, Thrown> {
        self.last_call += 1;
        self.send(&call_packet(self.last_call, (self.protocol.name(), Protocol::VERSION), method, request));
        let (call_id, reply) = self.receive()?;
        assert_eq!(call_id, self.last_call);
        Ok(reply)
    }

    /// If the server has hung up, the next `receive` says so.
    pub fn send(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes);
    }

    /// The next reply, and its call's id.
    pub fn receive<Reply: Message + Default>(&mut self) -> Result<(i32, Reply), Thrown> {
        let length = u32::from_be_bytes(self.read(4)?.try_into().unwrap());
        let mut bytes = &*self.read(length as usize)?;
        let header = RpcResponseHeader::decode_length_delimited(&mut bytes).unwrap();
        if header.status() != RpcStatus::Success {
            return Err(Thrown {
                class: header.exception_class_name().into(),
                message: header.error_msg().into(),
            });
        }
        Ok((header.call_id.cast_signed(), Reply::decode_length_delimited(bytes).unwrap()))
    }

    /// Waits for the server to hang up, and gives all that it sent meanwhile.
    pub fn rest(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.stream.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        bytes
    }

    fn sasl(&mut self, message: RpcSasl) -> Result<RpcSasl, Thrown> {
        self.send(&packet(SASL, &message.encode_length_delimited_to_vec()));
        Ok(self.receive()?.1)
    }

    fn read(&mut self, count: usize) -> Result<Vec<u8>, Thrown> {
        let mut bytes = vec![0; count];
        match self.stream.read_exact(&mut bytes) {
            Ok(()) => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("gave up waiting for a reply"),
            Err(error) => Err(Thrown { class: "EOFException".into(), message: error.to_string() }),
        }
    }
}

/// The bytes of one call, to a protocol of any name and version.
pub fn call_packet(
    call_id: i32,
    (protocol, version): (&str, u64),
    method: &str,
    request: &impl Message,
) -> Vec<u8> {
    let header = RequestHeader {
        method_name: method.into(),
        declaring_class_protocol_name: protocol.into(),
        client_protocol_version: version,
    };
    packet(
        call_id,
        &[header.encode_length_delimited_to_vec(), request.encode_length_delimited_to_vec()].concat(),
    )
}

fn packet(call_id: i32, rest: &[u8]) -> Vec<u8> {
    let rpc_kind = Some(RpcKind::ProtocolBuffer.into());
    let header =
        RpcRequestHeader { rpc_kind, call_id, client_id: vec![7; 16], ..RpcRequestHeader::default() };
    let header = header.encode_length_delimited_to_vec();
    [&((header.len() + rest.len()) as u32).to_be_bytes(), &*header, rest].concat()
}
