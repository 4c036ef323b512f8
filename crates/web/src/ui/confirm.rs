//! Buttons that change something. Each carries a call of the JSON API, and what to ask before it is made.

use heddle_client::{JobStatus, NodeStatus, RoleStatus, TaskStatus, Token, wording::plural};
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::api::PREFIX;

#[derive(Default)]
struct Button {
    /// A verb, which also starts the question.
    label: &'static str,
    subject: String,
    consequence: String,
    /// Beneath the API's prefix.
    path: String,
    /// The dialog's fields are added to it, and start from what it has under their names.
    body: Value,
    /// The id of a template in [`dialog`].
    fields: Option<&'static str>,
    is_final: bool,
}

impl Button {
    fn render(self) -> Markup {
        html! {
            button.danger[self.is_final] type="button" aria-haspopup="dialog"
                aria-label={ (self.label) " " (self.subject) }
                data-consequence=(self.consequence) data-url={ (PREFIX) "v1" (self.path) }
                data-body=[Some(self.body).filter(Value::is_object)] data-fields=[self.fields] { (self.label) }
        }
    }
}

pub fn kill(job: &JobStatus) -> Markup {
    let consequence = match job.schedule {
        Some(_) => "It submits no more runs. This cannot be undone.".to_owned(),
        None => format!(
            "The job ends, and its {} with it. This cannot be undone.",
            plural(job.counts.running, "running task")
        ),
    };
    let (subject, path) = (name_of(job), format!("/jobs/{}/kill", job.id));
    Button { label: "Kill", subject, consequence, path, is_final: true, ..Button::default() }.render()
}

pub fn scale(job: &JobStatus, role: &RoleStatus) -> Markup {
    Button {
        label: "Scale",
        subject: if job.roles.len() > 1 {
            format!("role {} of {}", role.name, name_of(job))
        } else {
            name_of(job)
        },
        consequence: format!(
            "It has {}. With fewer, those with the highest numbers are stopped.",
            plural(role.tasks, "task")
        ),
        path: format!("/jobs/{}/scale", job.id),
        body: json!({ "role": role.name, "tasks": role.tasks }),
        fields: Some("scale-fields"),
        ..Button::default()
    }
    .render()
}

pub fn restart_job(job: &JobStatus) -> Markup {
    Button {
        label: "Restart",
        subject: name_of(job),
        consequence: "Every task and standby is stopped and started again on its node, as many at a time as the job allows.".into(),
        path: format!("/jobs/{}/restart", job.id),
        body: json!({}),
        ..Button::default()
    }
    .render()
}

pub fn restart_task(job: &JobStatus, task: &TaskStatus) -> Markup {
    let consequence = "It is stopped, and started again on the same node.".into();
    Button { label: "Restart", consequence, ..for_task(job, task, "restart") }.render()
}

pub fn move_task(job: &JobStatus, task: &TaskStatus) -> Markup {
    let node = task.node.as_deref().unwrap_or("its node");
    let consequence = format!("It is stopped on {node} and started elsewhere, with its state if it has any.");
    Button { label: "Move", consequence, fields: Some("move-fields"), ..for_task(job, task, "move") }.render()
}

pub fn drain(node: &NodeStatus) -> Markup {
    Button {
        label: "Drain",
        consequence: format!(
            "It has {}, and is given no more. Services move to other nodes, and batch tasks are left to finish.",
            plural(node.containers, "container")
        ),
        fields: Some("drain-fields"),
        is_final: true,
        ..for_node(node, "/drain")
    }
    .render()
}

pub fn undrain(node: &NodeStatus) -> Markup {
    let consequence = "It takes work again. Tasks that have moved stay where they are.".into();
    Button { label: "Undrain", consequence, ..for_node(node, "/undrain") }.render()
}

pub fn revoke(token: &Token, is_own: bool) -> Markup {
    let own = if is_own { " You are signed in with it, and will be signed out." } else { "" };
    Button {
        label: "Revoke",
        subject: format!("token {} of {}", token.id, token.user),
        consequence: format!("It stops working at once, for open streams too. This cannot be undone.{own}"),
        path: "/revoke".into(),
        body: json!({ "tokens": [token.id.to_string()] }),
        is_final: true,
        ..Button::default()
    }
    .render()
}

fn name_of(job: &JobStatus) -> String {
    format!("{}/{} ({})", job.user, job.name, job.id)
}

fn for_task(job: &JobStatus, task: &TaskStatus, call: &str) -> Button {
    Button {
        subject: format!("{} of {}", task.id.name(&task.role), name_of(job)),
        path: format!("/jobs/{}/{call}", job.id),
        body: json!({ "role": task.role, "task": task.index }),
        ..Button::default()
    }
}

fn for_node(node: &NodeStatus, path: &str) -> Button {
    let body = json!({ "nodes": [node.name] });
    Button { subject: format!("node {}", node.name), path: path.into(), body, ..Button::default() }
}

/// The one dialog, which `controls.js` fills from a button. It is outside `main`, where no refresh touches it.
pub fn dialog() -> Markup {
    html! {
        dialog #confirm aria-labelledby="question" aria-describedby="consequence" { form {
            h2 #question {}
            p #consequence {}
            div #fields {}
            p #refusal.error.prose role="alert" {}
            div.row { button #cancel.end type="button" { "Cancel" } button #go.primary {} }
        } }
        template #scale-fields {
            label.field { "Tasks" input name="tasks" type="number" min="0" required; }
        }
        template #move-fields {
            label.field {
                "To"
                input name="to" value="any" required autocomplete="off";
                small { "A node's name, " code { "standby" } ", or " code { "any" } ", which prefers a standby." }
            }
            label {
                input name="force" type="checkbox"; "Force"
                small { "Give up its state if the node that has it cannot be reached." }
            }
        }
        template #drain-fields {
            label.field {
                "Timeout"
                input name="timeout" value="never" required autocomplete="off";
                small { "Such as " code { "30m" } ". Whatever is still there by then is stopped." }
            }
            label {
                input name="in_place" type="checkbox"; "In place"
                small { "Stop stateful tasks until the node is back, instead of moving them." }
            }
        }
    }
}
