//! Looks at containers, and does things to them.

use std::{fs, process::Command};

use integration_tests::{Outcome, until};
use serde_json::Value;

#[track_caller]
pub fn docker<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Outcome {
    Outcome::of(Command::new("docker").args(arguments))
}

/// By its id.
#[derive(Clone, Debug, PartialEq)]
pub struct Container(pub String);

/// A cable that has been pulled out.
#[must_use]
pub struct Cable {
    port: String,
    bridge: String,
}

impl Container {
    pub fn inspect(&self) -> Value {
        docker(["inspect", &self.0]).json()[0].take()
    }

    /// Gives it to a command such as `docker kill`.
    #[track_caller]
    pub fn order(&self, verb: &str) {
        docker([verb, &self.0]).ok();
    }

    #[track_caller]
    pub fn shell(&self, script: &str) -> Outcome {
        docker(["exec", &self.0, "sh", "-c", script])
    }

    /// What it has logged since it was last started. None if it is not running.
    pub fn log(&self) -> Option<String> {
        let state = self.inspect()["State"].take();
        let since = state["StartedAt"].as_str().filter(|_| state["Running"] == true)?;
        Some(docker(["logs", "--since", since, &self.0]).stderr)
    }

    #[track_caller]
    pub fn until_health_is(&self, health: &str) {
        until(&format!("{self:?} to be {health}"), || self.inspect()["State"]["Health"]["Status"] == health);
    }

    /// Takes it off a network's bridge. It keeps its address and routes, so what it sends vanishes, and
    /// nobody is told. With `docker network disconnect`, that would go out by its other network.
    pub fn unplug(&self, network: &str) -> Cable {
        let attachment = self.inspect()["NetworkSettings"]["Networks"][network].take();
        let text = |key: &str| attachment[key].as_str().unwrap();
        let card = format!("$(dirname $(grep -l {} /sys/class/net/*/address))", text("MacAddress"));
        let far_end = self.shell(&format!("cat {card}/iflink")).ok();
        let bridge = bridge(text("NetworkID"));
        let mut ports = fs::read_dir(format!("/sys/class/net/{bridge}/brif")).unwrap().flatten();
        let port = ports.find_map(|port| {
            let port = port.file_name().into_string().unwrap();
            let index = fs::read_to_string(format!("/sys/class/net/{port}/ifindex")).unwrap();
            (index.trim() == far_end).then_some(port)
        });
        let port = port.unwrap();
        ip(&["link", "set", &port, "nomaster"]);
        Cable { port, bridge }
    }
}

impl Cable {
    pub fn plug_in(self) {
        ip(&["link", "set", &self.port, "master", &self.bridge]);
    }
}

/// The host's interface for a network.
pub fn bridge(network_id: &str) -> String {
    format!("br-{}", &network_id[..12])
}

#[track_caller]
pub fn ip(arguments: &[&str]) -> String {
    Outcome::of(Command::new("ip").args(arguments)).ok()
}
