//! Requests that schemathesis makes up from the OpenAPI description.

use std::process::Command;

use integration_tests::{Cluster, host_has, programs};

use super::token_for;

const CHECKS: &str =
    "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
/// No request may wait for what will never happen.
const PROMPT: &str = "[parameters]\n'query.follow' = false\n'query.timeout' = '1ms'\n'query.wait' = '1ms'\n";
/// It cannot write these types, which are only text to the description.
const HOOKS: &str = "import schemathesis\n\
    schemathesis.serializer.alias(['application/toml', 'text/x-java-properties'], 'text/plain')\n";

#[test]
fn no_request_causes_a_server_error_or_breaks_the_description() {
    let program = programs("python").join("bin/schemathesis");
    if !host_has("schemathesis, which `cargo xtask test` installs", program.exists()) {
        return;
    }
    // With no node, nothing that it submits can run or be fetched.
    let cluster = Cluster::with_http(0);
    let (http, token) = (cluster.http(), token_for(&cluster, "fuzzer", &["--role", "admin"]));
    cluster.write("openapi.json", http.get("/api/v1/openapi.json").ok());
    cluster.write("hooks.py", HOOKS);
    let job = cluster.submit("real", "kind = 'service'\ncommand = 'true'");
    for (parameters, which) in [
        // The streams never end.
        (format!("'path.job' = '{job}'"), ["--exclude-path-regex", "/(revoke|watch|kill|purge)$"]),
        (String::new(), ["--include-path-regex", "/(kill|purge|rerun|state|logs|\\{job\\})$"]),
        // Last, since it may hit upon its own token.
        (String::new(), ["--include-path", "/api/v1/revoke"]),
    ] {
        cluster.write("schemathesis.toml", format!("{PROMPT}{parameters}"));
        let mut run = Command::new(&program);
        run.current_dir(cluster.path("")).env_clear().env("SCHEMATHESIS_HOOKS", "hooks").args([
            "--no-color",
            "run",
            "openapi.json",
            "--url",
            &http.url,
        ]);
        run.args(["--header", &format!("Authorization: Bearer {token}"), "--checks", CHECKS]).args(which);
        run.args(
            "--seed 1 --max-examples 20 --phases examples,coverage,fuzzing --max-redirects 0".split(' '),
        );
        let ended =
            run.args(["--suppress-health-check", "all", "--generation-database", "none"]).output().unwrap();
        let said = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
        assert!(ended.status.success(), "{said}");
    }
    http.get("/api/v1/jobs").ok();
}
