//! Length-delimited messages, for pipes and Unix sockets.

use prost::{
    DecodeError, Message,
    bytes::{Buf, BytesMut},
};

/// Takes one message off the front of `buffer`, if all of it has arrived.
pub fn take_frame<M: Message + Default>(buffer: &mut BytesMut) -> Result<Option<M>, DecodeError> {
    let mut rest = &buffer[..];
    let Some(body) = prost::decode_length_delimiter(&mut rest).ok().and_then(|length| rest.get(..length))
    else {
        return Ok(None);
    };
    let (message, taken) = (M::decode(body)?, buffer.len() - rest.len() + body.len());
    buffer.advance(taken);
    Ok(Some(message))
}

/// Adds one message to the end of `buffer`.
pub fn put_frame(buffer: &mut BytesMut, message: &impl Message) {
    message.encode_length_delimited(buffer).expect("the buffer grows");
}
