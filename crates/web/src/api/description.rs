//! The parts of the OpenAPI description that are the same for every route.

use serde_json::{Value, json};
use utoipa::{OpenApi, openapi};

use crate::problem::Explained;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Heddle",
        description = "Everything that the command line can do but `exec`. docs/http-api.md is the manual."
    ),
    components(schemas(
        Explained,
        // Parameters refer to these, and utoipa collects only what bodies do.
        heddle_client::JobState,
        heddle_client::TaskState,
        heddle_client::NodeState
    ))
)]
struct Outline;

pub fn complete(operations: openapi::OpenApi) -> Value {
    let mut whole = json!(Outline::openapi().merge_from(operations));
    whole["security"] = json!([{ "token": [] }]);
    whole["components"]["securitySchemes"] = json!({
        "token": { "type": "http", "scheme": "bearer", "description": "The `token` of a credentials file." }
    });
    let failure = |description: &str| {
        let schema = json!({ "$ref": "#/components/schemas/Problem" });
        json!({ "description": description, "content": { "application/json": { "schema": schema } } })
    };
    for (path, methods) in whole["paths"].as_object_mut().into_iter().flatten() {
        for (_, operation) in methods.as_object_mut().into_iter().flatten() {
            operation["responses"]["4XX"] = failure("The request is wrong, not allowed, or past a limit.");
            operation["responses"]["503"] =
                failure("No resource manager leads, or it can take no more just now.");
            operation["responses"]["504"] = failure("The change may yet take effect, or may not.");
        }
        methods["parameters"] = path.split('/').filter_map(parameter).collect();
    }
    whole
}

fn parameter(segment: &str) -> Option<Value> {
    let name = segment.strip_prefix('{')?.strip_suffix('}')?;
    let (kind, description) = match name {
        "job" => {
            ("string", "An id, NAME (your active job of that name, or else your latest) or USER%2FNAME.")
        }
        "action" => ("integer", "The `id` of one of the job's actions."),
        "digest" => ("string", "A SHA-256, in hex."),
        _ => ("string", "Its name."),
    };
    Some(
        json!({ "name": name, "in": "path", "required": true, "description": description, "schema": { "type": kind } }),
    )
}
