//! One suite for the store, on sled and on etcd. What only etcd can do wrong is at the end.

use std::time::Duration;

use heddle_store::{
    Batch, Contents, Error, Store,
    etcd::{self, Election, Replica, Settings, Term},
};
use integration_tests::{Etcd, scratch, until, with_etcd};
use tempfile::TempDir;

enum Place {
    Sled(TempDir),
    Etcd(Etcd, etcd::Etcd),
}

impl Place {
    fn on_etcd() -> Self {
        let server = Etcd::start(1, &[]);
        let client = client_of(&server);
        Self::Etcd(server, client)
    }

    async fn open_as(
        &self,
        format: &'static str,
        earlier: &'static [&str],
    ) -> Result<(Store, Contents), Error> {
        match self {
            Self::Sled(folder) => Store::open_upgrading(folder.path(), format, earlier),
            Self::Etcd(_, client) => {
                let (term, mut replica) = (elect(client).await, client.replica(format, earlier));
                replica.catch_up().await?;
                Ok(replica.open(term))
            }
        }
    }

    async fn open(&self) -> (Store, Contents) {
        self.open_as("test 1", &[]).await.unwrap()
    }
}

fn client_of(server: &Etcd) -> etcd::Etcd {
    etcd::Etcd::new(Settings { urls: vec![server.urls()], prefix: "/test".into(), ..Settings::default() })
        .unwrap()
}

async fn elect(client: &etcd::Etcd) -> Term {
    client.resign().await;
    loop {
        match client.campaign("test").await.unwrap() {
            Election::Won(term) => return term,
            Election::Lost { revision, .. } => client.await_election(revision, Duration::from_secs(1)).await,
        }
    }
}

async fn caught_up(client: &etcd::Etcd) -> Result<Replica, Error> {
    let mut replica = client.replica("test 1", &[]);
    replica.catch_up().await.map(|()| replica)
}

/// Batch `number` deletes one record, and fills some others with its number.
fn numbered(number: u64) -> Batch {
    let (mut rng, mut batch) = (fastrand::Rng::with_seed(number), Batch::default());
    batch.delete(rng.u16(..2000).to_be_bytes().into());
    for _ in 0..if number == 1 { 3000 } else { 8 } {
        let length = if rng.u8(..20) == 0 { 9000 } else { 10 };
        batch.put(rng.u16(..2000).to_be_bytes().into(), vec![number as u8; length]);
    }
    batch.put(b"last".into(), number.to_be_bytes().into());
    batch
}

fn one_record(key: &str, value: impl Into<Vec<u8>>) -> Batch {
    let mut batch = Batch::default();
    batch.put(key.into(), value.into());
    batch
}

async fn commit(store: &Store, number: u64, batch: Batch) -> Result<(), Error> {
    store.enqueue(number, batch);
    store.durable().reached(number).await
}

async fn records_of_any_size_come_back_whole(place: Place) {
    let (mut rng, mut expected) = (fastrand::Rng::with_seed(1), Contents::new());
    for round in 0..4 {
        let (store, contents) = place.open().await;
        assert!(contents == expected);
        for number in 1..=60 {
            // One key is a prefix of the next, to catch parts that are taken for each other's.
            let (key, mut batch) = (vec![0; rng.usize(1..6)], Batch::default());
            let length = rng.choice([0, 1, 3999, 4000, 4001, 8000, 300_000]).unwrap();
            match (number, rng.u8(..4)) {
                // More than etcd takes in one request.
                (30, _) => batch.put(vec![1], vec![round; 1_700_000]),
                (_, 0) => batch.delete(key),
                _ => batch.put(key, vec![rng.u8(..); length]),
            }
            batch.clone().apply_to(&mut expected);
            store.enqueue(number, batch);
        }
        store.durable().reached(60).await.unwrap();
        store.close().await;
    }
    assert!(place.open().await.1 == expected);
}

async fn closing_finishes_the_writes_that_are_queued(place: Place) {
    let ((store, _), mut expected) = (place.open().await, Contents::new());
    for number in 1..=50 {
        store.enqueue(number, numbered(number));
        numbered(number).apply_to(&mut expected);
    }
    store.close().await;
    assert!(place.open().await.1 == expected);
}

async fn a_snapshot_taken_among_commits_is_what_one_of_them_left(place: Place) {
    let (store, _) = place.open().await;
    store.enqueue(1, numbered(1));
    let snapshots = store.snapshots();
    let writing = async {
        for number in 2..=40 {
            commit(&store, number, numbered(number)).await.unwrap();
        }
    };
    let (snapshot, ()) = tokio::join!(biased; snapshots.take(), writing);
    let (snapshot, mut expected) = (snapshot.unwrap(), Contents::new());
    let last = u64::from_be_bytes(snapshot[&b"last"[..]][..].try_into().unwrap());
    (1..=last).for_each(|number| numbered(number).apply_to(&mut expected));
    assert!(snapshot == expected);

    store.close().await;
    assert!(snapshots.take().await.is_err());
}

async fn an_earlier_format_is_raised_by_the_first_commit_and_a_later_is_refused(place: Place) {
    let upgrade = async || place.open_as("test 2", &["test 1"]).await.unwrap().0;
    let (store, _) = place.open().await;
    commit(&store, 1, one_record("key", "value")).await.unwrap();
    store.close().await;
    upgrade().await.close().await;
    place.open().await.0.close().await;

    let store = upgrade().await;
    commit(&store, 1, Batch::default()).await.unwrap();
    store.close().await;
    let error = place.open_as("test 1", &[]).await.unwrap_err().to_string();
    assert!(error.contains("has format `test 2`, and this program reads `test 1`"), "{error}");
    assert_eq!(place.open_as("test 2", &["test 1"]).await.unwrap().1[&b"key"[..]], b"value");
}

macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread")]
            async fn on_sled() {
                super::$test(super::Place::Sled(super::scratch())).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn on_etcd() {
                if super::with_etcd() {
                    super::$test(super::Place::on_etcd()).await;
                }
            }
        }
    )*};
}

on_both!(
    records_of_any_size_come_back_whole,
    closing_finishes_the_writes_that_are_queued,
    a_snapshot_taken_among_commits_is_what_one_of_them_left,
    an_earlier_format_is_raised_by_the_first_commit_and_a_later_is_refused
);

fn log_keys(server: &Etcd) -> Vec<String> {
    let keys = server.control(&["get", "--prefix", "--keys-only", "/test/log/"]).ok();
    keys.split_whitespace().map(str::to_owned).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deposed_leader_can_write_nothing_even_before_it_knows() {
    if !with_etcd() {
        return;
    }
    let place = Place::on_etcd();
    let Place::Etcd(server, client) = &place else { unreachable!() };
    let (successor, (store, _)) = (client_of(server), place.open().await);
    commit(&store, 1, one_record("key", "first")).await.unwrap();
    client.files().put("file", "first".into()).await.unwrap();
    assert!(
        matches!(successor.campaign("other").await, Ok(Election::Lost { leader, .. }) if leader == "test")
    );
    assert!(matches!(successor.files().delete("file").await, Err(Error::NotLeading(_))));

    // Its lease lives on, as one does that etcd has wrongly ended.
    server.control(&["del", "/test/leader"]).ok();
    let (late, file) = tokio::join!(commit(&store, 2, one_record("key", "late")), async {
        client.files().delete("file").await
    });
    assert!(matches!((late, file), (Err(Error::NotLeading(_)), Err(Error::NotLeading(_)))));
    assert!(!store.is_ours());
    assert_eq!(caught_up(&successor).await.unwrap().contents()[&b"key"[..]], b"first");
    assert_eq!(successor.files().get("file").await.unwrap().unwrap(), b"first");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_whose_writer_died_before_its_last_piece_never_was_and_a_gap_is_damage() {
    if !with_etcd() {
        return;
    }
    let place = Place::on_etcd();
    let Place::Etcd(server, client) = &place else { unreachable!() };
    let (store, _) = place.open().await;
    commit(&store, 1, one_record("kept", "")).await.unwrap();
    commit(&store, 2, one_record("torn", vec![7; 600_000])).await.unwrap();
    store.close().await;
    server.control(&["del", log_keys(server).last().unwrap()]).ok();

    let mut standby = caught_up(client).await.unwrap();
    let (store, contents) = place.open().await;
    assert_eq!(Vec::from_iter(contents.keys()), [b"kept"]);
    commit(&store, 1, one_record("next", "")).await.unwrap();
    standby.catch_up().await.unwrap();
    assert_eq!(Vec::from_iter(standby.contents().keys()), [b"kept", b"next"]);

    server.control(&["del", &log_keys(server)[1]]).ok();
    assert!(matches!(caught_up(client).await, Err(Error::EtcdDamaged { .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_log_stays_short_and_a_standby_follows_through_each_new_base() {
    if !with_etcd() {
        return;
    }
    let place = Place::on_etcd();
    let Place::Etcd(server, client) = &place else { unreachable!() };
    let ((store, _), mut expected) = (place.open().await, Contents::new());
    let mut standby = caught_up(client).await.unwrap();
    for number in 1..=200 {
        let batch = one_record(&format!("key {}", number % 5), vec![number as u8; 100_000]);
        batch.clone().apply_to(&mut expected);
        commit(&store, number, batch).await.unwrap();
        if number % 7 == 0 {
            standby.catch_up().await.unwrap();
            assert!(*standby.contents() == expected);
        }
    }
    assert!(log_keys(server).len() < 100);
    store.close().await;
    assert!(place.open().await.1 == expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_whose_task_is_stuck_loses_the_lead() {
    if !with_etcd() {
        return;
    }
    let place = Place::on_etcd();
    let Place::Etcd(server, _) = &place else { unreachable!() };
    let (store, _) = place.open().await;
    tokio::select! {
        biased;
        why = store.lost() => panic!("{why}"),
        () = async { until("the lead to go", || server.control(&["get", "/test/leader"]).ok().is_empty()) } => {}
    }
    assert!(store.lost().await.to_string().contains("held up"));
}
