//! The YARN workload of `cargo xtask bench`: `yarn-timings PROGRAMS PROBE`. It prints its samples, in milliseconds, as JSON.
//!
//! Each time begins just before a call is sent, on a connection that has logged in. The exception is `startContainers`, for
//! which Hadoop's client logs in each time. A start ends at the probe's own stamp.

#![allow(clippy::unwrap_used)]

use std::{
    env,
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use integration_tests::{Cluster, eventually, own_address};
use yarn_player::{hadoop::*, *};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

const SAMPLES: usize = 21;
const FILE_SIZE: u64 = 500_000;

struct Rig {
    cluster: Cluster,
    admin: User,
    probe: String,
}

fn main() {
    let [_, programs, probe] = Vec::from_iter(env::args()).try_into().expect("PROGRAMS and PROBE");
    let mut cluster = Cluster::without_nodes(programs.into(), &["--yarn", &own_address()]);
    // One node, so that one start fills the only cache.
    cluster.add_node("n1", &[]);
    let rig = Rig { admin: User::admin(&cluster), cluster, probe };
    rig.admin.until_nodes_serve(1);

    let (small, large) =
        (rig.submissions(rig.files(1)), rig.submissions([rig.files(30), rig.archive(300)].concat()));
    let (grants, starts) = rig.containers();
    let listings = rig.listings(1000);
    let samples = serde_json::json!({
        "small": small, "large": large, "grants": grants, "starts": starts, "listings": listings,
    });
    println!("{samples}");
}

impl Rig {
    fn submissions(&self, local_resources: Vec<StringLocalResourceMap>) -> Vec<f64> {
        let launch = ContainerLaunchContext { local_resources, ..self.launch() };
        sample(|| {
            let context = ApplicationSubmissionContext {
                application_id: self.admin.new_id().ok(),
                am_container_spec: Some(launch.clone()),
                ..submission("")
            };
            let request = SubmitApplicationRequest { application_submission_context: Some(context.clone()) };
            let mut connection = self.admin.connect().unwrap();
            let time = self.until_stamp(|| connection.call("submitApplication", &request).unwrap());
            // A master that exits without unregistering has failed.
            self.admin.report_when(context.application_id.unwrap(), YarnApplicationState::Failed);
            time
        })
    }

    /// The times to be granted one, and to start it.
    fn containers(&self) -> (Vec<f64>, Vec<f64>) {
        let mut master = self.admin.play();
        let launch = ContainerLaunchContext { local_resources: self.files(1), ..self.launch() };
        let times = sample(|| {
            let grant = time(|| assert_eq!(master.ask([ask(1, ANYWHERE, 1)]).allocated_containers.len(), 1));
            let [container] = master.granted();
            let start = self.until_stamp(|| master.start(&container, launch.clone()).unwrap());
            master.end_of(&container);
            (grant, start)
        });
        self.admin.kill(master.application).unwrap();
        times.into_iter().unzip()
    }

    fn listings(&self, applications: usize) -> Vec<f64> {
        let mut connection = self.admin.connect().unwrap();
        let mut count =
            || connection.call::<GetApplicationsResponse>("getApplications", &()).unwrap().applications.len();
        for _ in count()..applications {
            let unmanaged = ApplicationSubmissionContext { unmanaged_am: Some(true), ..Default::default() };
            self.admin.kill(self.admin.submit(unmanaged).unwrap()).unwrap();
        }
        sample(|| time(|| assert_eq!(count(), applications)))
    }

    fn launch(&self) -> ContainerLaunchContext {
        let stamps = self.cluster.path("stamps").display().to_string();
        let command = [&self.probe, &stamps, "exit", "1><LOG_DIR>/stdout", "2><LOG_DIR>/stderr"];
        ContainerLaunchContext {
            command: command.map(String::from).into(),
            ..ContainerLaunchContext::default()
        }
    }

    fn files(&self, count: usize) -> Vec<StringLocalResourceMap> {
        let file = |number| {
            let path = self.cluster.write(format!("{number}.jar"), vec![1; FILE_SIZE as usize]);
            local_file(&format!("lib/{number}.jar"), &path, LocalResourceType::File)
        };
        (0..count).map(file).collect()
    }

    fn archive(&self, files: usize) -> Vec<StringLocalResourceMap> {
        let path = self.cluster.path("libraries.zip");
        let mut archive = ZipWriter::new(File::create(&path).unwrap());
        for number in 0..files {
            let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
            archive.start_file(format!("{number}.jar"), stored).unwrap();
            io::copy(&mut io::repeat(1).take(FILE_SIZE), &mut archive).unwrap();
        }
        archive.finish().unwrap();
        vec![local_file("libraries", &path, LocalResourceType::Archive)]
    }

    fn until_stamp(&self, start: impl FnOnce()) -> f64 {
        fs::set_permissions(self.cluster.write("stamps", ""), Permissions::from_mode(0o666)).unwrap();
        let began = SystemTime::now();
        start();
        let micros =
            eventually("the probe", || self.cluster.lines("stamps").first()?.split_once(' ')?.1.parse().ok());
        millis((UNIX_EPOCH + Duration::from_micros(micros)).duration_since(began).unwrap())
    }
}

/// A first run fills the caches, and is not counted. Each waits for what the last set going, such as deleting folders.
fn sample<T>(mut measure: impl FnMut() -> T) -> Vec<T> {
    measure();
    let settled = |_| {
        thread::sleep(Duration::from_millis(300));
        measure()
    };
    (0..SAMPLES).map(settled).collect()
}

fn time(act: impl FnOnce()) -> f64 {
    let began = SystemTime::now();
    act();
    millis(began.elapsed().unwrap())
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}
