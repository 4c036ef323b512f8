#![no_main]

use heddle_yarn::ipc::frame::{self, Packet, Preamble};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(&preamble) = bytes.first_chunk() {
        Preamble::parse(preamble);
    }
    let reply = match Packet::parse(bytes.to_vec().into()) {
        Ok(Packet::Call { caller, body, .. }) => caller.reply(Ok(body.into())),
        Ok(Packet::Sasl(message)) => frame::sasl(&message),
        Ok(Packet::Nothing) => return,
        Err(exception) => frame::fatal(exception),
    };
    assert_eq!(reply[..4], (reply.len() as u32 - 4).to_be_bytes());
});
