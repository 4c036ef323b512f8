#![no_main]

use heddle_yarn::credentials::Credentials;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(credentials) = Credentials::parse(bytes) {
        assert!(Credentials::parse(&credentials.to_bytes()) == Ok(credentials));
    }
});
