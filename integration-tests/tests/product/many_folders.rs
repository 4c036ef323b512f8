//! More state folders than fit in one message.

use std::{fs, path::Path};

use integration_tests::Cluster;

#[test]
fn they_are_all_listed_and_deleted() {
    // With long paths, few folders are needed to pass gRPC's 4 MiB.
    const FOLDERS: usize = 1500;
    let cluster = Cluster::with_flags(1, &[], &["--state-dir", &vec!["x".repeat(250); 12].join("/")]);
    cluster.submit("db", "stateful = true\ncommand = 'true'");
    cluster.heddle(["wait", "db"]).ok();
    let list = || cluster.heddle(["state", "list", "db", "--json"]).json();
    let first = Path::new(list()[0]["path"].as_str().unwrap()).parent().unwrap().to_owned();
    for index in 1..FOLDERS {
        let folder = first.with_extension(index.to_string());
        // With as few blocks as will do, since some disks take milliseconds to free each.
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("data"), "").unwrap();
        fs::hard_link(first.join("generation"), folder.join("generation")).unwrap();
    }
    let listed = list();
    assert_eq!(crate::applying::column(&listed, "index"), Vec::from_iter(0..FOLDERS));
    assert_eq!(cluster.heddle(["state", "delete", "db", "--json"]).json().as_array().unwrap().len(), FOLDERS);
    assert!(!first.parent().unwrap().exists());
}
