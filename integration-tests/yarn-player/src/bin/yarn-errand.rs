//! Does one thing through Hadoop's IPC, for `cargo xtask bench tenfold`, and prints its milliseconds:
//! `yarn-errand ADDRESS ERRAND…`, with the credentials in `HEDDLE_CONFIG`. Logging in is not counted.

#![allow(clippy::unwrap_used)]

use std::{
    env, fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use heddle_yarn::tokens;
use integration_tests::token_in;
use yarn_player::{hadoop::*, *};

/// How many connections `fill` uses.
const CLIENTS: usize = 16;

fn main() {
    let arguments = Vec::from_iter(env::args().skip(1));
    let credentials = fs::read_to_string(env::var("HEDDLE_CONFIG").unwrap()).unwrap();
    let token = tokens::derive(&token_in(&credentials), Purpose::Client, None, None, &arguments[0]).unwrap();
    let connect = || Client(Connection::log_in(&arguments[0], Protocol::Client, &token).unwrap());
    let (mut client, began) = (connect(), Instant::now());
    match Vec::from_iter(arguments[1..].iter().map(String::as_str))[..] {
        ["run", archive, file] => client.run(Path::new(archive), file),
        ["submit", queue] => client.submit_and_kill(queue),
        ["fill", count] => thread::scope(|scope| {
            for first in 0..CLIENTS {
                let (mut client, share) = (connect(), (first..count.parse().unwrap()).step_by(CLIENTS));
                scope.spawn(move || share.for_each(|_| client.submit_and_kill("default")));
            }
        }),
        ["getApplications", ref which @ ..] => {
            let mut filter = GetApplicationsRequest::default();
            match which {
                ["running"] => filter.push_application_states(YarnApplicationState::Running),
                _ => filter.limit = which.first().map(|limit| limit.parse().unwrap()),
            }
            client.0.call::<GetApplicationsResponse>("getApplications", &filter).unwrap();
        }
        ["getQueueInfo", queue] => {
            let request = GetQueueInfoRequest {
                queue_name: Some(queue.into()),
                include_child_queues: Some(true),
                recursive: Some(true),
                include_applications: None,
            };
            client.0.call::<GetQueueInfoResponse>("getQueueInfo", &request).unwrap().queue_info.unwrap();
        }
        ["getQueueUserAcls"] => {
            client.0.call::<GetQueueUserAclsInfoResponse>("getQueueUserAcls", &()).unwrap();
        }
        _ => panic!("{arguments:?} is no errand"),
    }
    println!("{}", began.elapsed().as_secs_f64() * 1000.0);
}

struct Client(Connection);

impl Client {
    /// Runs a master that looks for a file of an archive.
    fn run(&mut self, archive: &Path, file: &str) {
        let mut context = submission(&format!("test -s package/{file} && exit 42"));
        let resource = local_file("package", archive, LocalResourceType::Archive);
        context.am_container_spec.as_mut().unwrap().local_resources.push(resource);
        let request = GetApplicationReportRequest { application_id: self.submit(context) };
        // A master that exits without unregistering has failed, so only its code tells.
        loop {
            let reply = self.0.call::<GetApplicationReportResponse>("getApplicationReport", &request);
            let report = reply.unwrap().application_report.unwrap();
            if report.yarn_application_state() == YarnApplicationState::Failed {
                return assert!(report.diagnostics().contains("code 42"), "{}", report.diagnostics());
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn submit_and_kill(&mut self, queue: &str) {
        let context = ApplicationSubmissionContext {
            unmanaged_am: Some(true),
            queue: Some(queue.into()),
            ..Default::default()
        };
        let request = KillApplicationRequest { application_id: self.submit(context), diagnostics: None };
        self.0.call::<KillApplicationResponse>("forceKillApplication", &request).unwrap();
    }

    fn submit(&mut self, context: ApplicationSubmissionContext) -> Option<ApplicationId> {
        let new = self.0.call::<GetNewApplicationResponse>("getNewApplication", &()).unwrap();
        let context = ApplicationSubmissionContext { application_id: new.application_id, ..context };
        let request = SubmitApplicationRequest { application_submission_context: Some(context) };
        self.0.call::<()>("submitApplication", &request).unwrap();
        new.application_id
    }
}
