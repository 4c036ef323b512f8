//! Hadoop's token file, whose bytes are also a launch context's `tokens`.

use prost::Message;

use crate::{
    exception::Exception,
    hadoop::{self, Token},
};

const MAGIC: &[u8] = b"HDTS";
const WRITABLE: u8 = 0;
const PROTOBUF: u8 = 1;
/// A number's first byte is this less the count of the bytes that follow, unless it is the number itself.
const LONG_NUMBER: u8 = 0x90;

/// Tokens and secrets, each under an alias. If an alias is repeated, Hadoop takes the last.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Credentials {
    tokens: Vec<(Vec<u8>, Token)>,
    secrets: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Credentials {
    /// Reads either format. No bytes at all are no credentials.
    pub fn parse(bytes: &[u8]) -> Result<Self, Exception> {
        let parsed = match bytes.strip_prefix(MAGIC) {
            Some([WRITABLE, rest @ ..]) => Reader(rest).credentials(),
            Some([PROTOBUF, rest @ ..]) => Self::from_protobuf(rest),
            _ => bytes.is_empty().then(Self::default),
        };
        parsed.ok_or_else(|| {
            Exception::yarn(
                "the tokens are not in the format of Hadoop's token files\n\
                 hint: write them with Credentials.writeTokenStorageToStream",
            )
        })
    }

    /// In the older format, which every release of Hadoop reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = [MAGIC, &[WRITABLE]].concat();
        put_number(&mut out, self.tokens.len());
        for (alias, Token { identifier, password, kind, service }) in &self.tokens {
            put_fields(&mut out, &[alias, identifier, password, kind.as_bytes(), service.as_bytes()]);
        }
        put_number(&mut out, self.secrets.len());
        self.secrets.iter().for_each(|(alias, secret)| put_fields(&mut out, &[alias, secret]));
        out
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.iter().map(|(_, token)| token)
    }

    /// Replaces any token with this alias.
    pub fn add(&mut self, alias: &str, token: Token) {
        self.tokens.retain(|(other, _)| other != alias.as_bytes());
        self.tokens.push((alias.into(), token));
    }

    /// As [`Self::add`], for a token as Hadoop writes one by itself.
    pub fn add_written(&mut self, alias: &str, written: &[u8]) -> Result<(), Exception> {
        let damaged = || Exception::yarn(format!("the token `{alias:.100}` is not one of Hadoop's"));
        Reader(written).token().map(|token| self.add(alias, token)).ok_or_else(damaged)
    }

    pub fn add_secret(&mut self, alias: &str, secret: Vec<u8>) {
        self.secrets.push((alias.into(), secret));
    }

    /// Removes the tokens that `is_unwanted` picks.
    pub fn remove(&mut self, is_unwanted: impl Fn(&Token) -> bool) {
        self.tokens.retain(|(_, token)| !is_unwanted(token));
    }

    fn from_protobuf(bytes: &[u8]) -> Option<Self> {
        let hadoop::Credentials { tokens, secrets } = Message::decode_length_delimited(bytes).ok()?;
        Some(Self {
            tokens: tokens.into_iter().map(|it| Some((it.alias.into(), it.token?))).collect::<Option<_>>()?,
            secrets: secrets.into_iter().map(|it| (it.alias.into(), it.secret.unwrap_or_default())).collect(),
        })
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn credentials(mut self) -> Option<Credentials> {
        let tokens = self.list(|this| Some((this.field()?, this.token()?)))?;
        Some(Credentials { tokens, secrets: self.list(|this| Some((this.field()?, this.field()?)))? })
    }

    fn token(&mut self) -> Option<Token> {
        Some(Token {
            identifier: self.field()?,
            password: self.field()?,
            kind: self.text()?,
            service: self.text()?,
        })
    }

    /// The count reserves nothing, so a false one costs nothing.
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(self.field()?).ok()
    }

    fn field(&mut self) -> Option<Vec<u8>> {
        let length = self.number()?;
        Some(self.0.split_off(..length)?.to_vec())
    }

    /// Hadoop's variable-length integer, which is not protobuf's. None if it is negative or has more than 32 bits.
    fn number(&mut self) -> Option<usize> {
        match *self.0.split_off_first()? {
            small @ ..0x80 => Some(small.into()),
            first => {
                let width = LONG_NUMBER.checked_sub(first).filter(|width| (1..=4).contains(width))?;
                let bytes = self.0.split_off(..usize::from(width))?;
                Some(bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
            }
        }
    }
}

fn put_fields(out: &mut Vec<u8>, fields: &[&[u8]]) {
    for field in fields {
        put_number(out, field.len());
        out.extend_from_slice(field);
    }
}

fn put_number(out: &mut Vec<u8>, number: usize) {
    if number < 0x80 {
        return out.push(number as u8);
    }
    let bytes = &number.to_be_bytes()[number.leading_zeros() as usize / 8..];
    out.push(LONG_NUMBER - bytes.len() as u8);
    out.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::ipc::tests::{damage, noise};

    fn any(rng: &mut Rng) -> Credentials {
        let mut credentials = Credentials::default();
        for alias in 0..rng.u8(..4) {
            let (identifier, password) = (noise(rng, 300), noise(rng, 40));
            let token =
                Token { identifier, password, kind: "kind".into(), service: "é".repeat(rng.usize(..99)) };
            credentials.add(&alias.to_string(), token);
        }
        credentials.secrets.extend(rng.bool().then(|| (b"secret".to_vec(), noise(rng, 300))));
        credentials
    }

    fn as_protobuf(credentials: &Credentials) -> Vec<u8> {
        let entry = |alias: &[u8], token, secret| hadoop::CredentialsKv {
            alias: String::from_utf8_lossy(alias).into(),
            token,
            secret,
        };
        let message = hadoop::Credentials {
            tokens: credentials
                .tokens
                .iter()
                .map(|(alias, it)| entry(alias, Some(it.clone()), None))
                .collect(),
            secrets: credentials
                .secrets
                .iter()
                .map(|(alias, it)| entry(alias, None, Some(it.clone())))
                .collect(),
        };
        [MAGIC, &[PROTOBUF], &message.encode_length_delimited_to_vec()].concat()
    }

    #[test]
    fn numbers_are_hadoops() {
        let cases: [(usize, &[u8]); 4] =
            [(127, &[0x7f]), (200, &[0x8f, 0xc8]), (256, &[0x8e, 1, 0]), (1 << 24, &[0x8c, 1, 0, 0, 0])];
        for (number, bytes) in cases {
            let mut out = Vec::new();
            put_number(&mut out, number);
            assert_eq!((&*out, Reader(bytes).number()), (bytes, Some(number)));
        }
        assert_eq!([0xff, 0x90, 0x87].map(|first| Reader(&[first, 1]).number()), [None; 3]);
        assert_eq!(Credentials::default().to_bytes(), b"HDTS\0\0\0");
    }

    #[test]
    fn both_formats_are_read_whole_or_refused() {
        for seed in 0..2000 {
            let rng = &mut Rng::with_seed(seed);
            let credentials = any(rng);
            for bytes in [credentials.to_bytes(), as_protobuf(&credentials)] {
                assert!(Credentials::parse(&bytes).unwrap() == credentials, "seed {seed}");
                assert!(Credentials::parse(&bytes[..rng.usize(1..bytes.len())]).is_err(), "seed {seed}");
                if let Ok(other) = Credentials::parse(&damage(rng, &bytes)) {
                    assert!(Credentials::parse(&other.to_bytes()).unwrap() == other, "seed {seed}");
                }
            }
        }
    }
}
