#![no_main]

use base64::{Engine, prelude::BASE64_STANDARD};
use heddle_protocol::{Time, token::Key};
use heddle_yarn::{
    hadoop::{RpcSasl, SaslAuth, SaslState},
    ipc::{frame::Packet, handshake::Handshake},
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A fuzzer cannot see through base64, so the bytes are tried as an identifier too.
    let wrapped = format!("username=\"{}\",cnonce=0,response=0", BASE64_STANDARD.encode(bytes));
    let key = Key::new(b"key");
    for response in [bytes, wrapped.as_bytes()] {
        let mut handshake = Handshake::new([0; 30]);
        let mut step = |state: SaslState| {
            let auths = vec![SaslAuth { method: "TOKEN".into(), ..SaslAuth::default() }];
            let message = RpcSasl { state: state.into(), token: Some(response.into()), auths };
            handshake.step(Packet::Sasl(message), &key, Time(0))
        };
        assert!(step(SaslState::Negotiate).is_ok_and(|step| step.login.is_none()));
        assert!(step(SaslState::Initiate).is_err());
    }
});
