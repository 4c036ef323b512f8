use heddle_protocol::wire::{LogBatch, LogChunk, LogPosition, NodeLogRequest, node_log_request::Source};

use super::*;

const NOW: Time = Time(1);

fn open(folder: &tempfile::TempDir, limit: u64) -> Arc<LogArchive> {
    Arc::new(LogArchive::open(folder.path().join("logs"), Size(limit)).unwrap())
}

fn position(container: u64, offset: u64) -> LogPosition {
    LogPosition { container, output: 0, offset }
}

fn piece(task: Option<u32>, container: u64, offset: u64, data: impl Into<Vec<u8>>) -> LogBatch {
    let (position, data) = (Some(position(container, offset)), data.into().into());
    LogBatch { chunks: vec![LogChunk { position, task, data, ..Default::default() }], some_deleted: false }
}

fn span(job: u64) -> Span {
    Span { job, first: 0, before: 100 }
}

fn all_tasks() -> NodeLogRequest {
    NodeLogRequest { last_container: u64::MAX, outputs: vec![0], ..Default::default() }
}

fn chunks(archive: &LogArchive, job: u64, request: &NodeLogRequest) -> Vec<LogChunk> {
    let mut reader = SectionReader::open(archive.sections(JobId(job), "n1").remove(0), request).unwrap();
    std::iter::from_fn(|| reader.next_batch().unwrap()).flat_map(|batch| batch.chunks).collect()
}

fn files(archive: &LogArchive) -> usize {
    fs::read_dir(&archive.folder).unwrap().count()
}

#[tokio::test]
async fn logs_read_after_a_restart_as_they_did_on_the_node() {
    let folder = tempfile::tempdir().unwrap();
    let mut pack = PackWriter::new(open(&folder, 1 << 30), "n1", NOW).unwrap();
    for batch in [
        piece(Some(0), 5, 0, "old "),
        piece(Some(0), 5, 4, "run"),
        piece(Some(0), 7, 4096, "tail"),
        piece(Some(0), 5, 7, ""),
        piece(None, 4, 0, "master"),
    ] {
        pack.add(batch).await.unwrap();
    }
    pack.close_section(span(2)).await.unwrap();
    let large = Vec::from_iter((0..700_000).map(|at| (at % 251) as u8));
    pack.add(piece(Some(3), 2, 0, large.clone())).await.unwrap();
    pack.close_section(span(1)).await.unwrap();
    pack.finish().await.unwrap();

    let archive = open(&folder, 1 << 30);
    let resuming = |resume| NodeLogRequest { resume, ..all_tasks() };
    for (request, expected) in [
        (all_tasks(), "5@0 old run, 7@4096 tail"),
        (NodeLogRequest { source: Some(Source::Master(true)), ..all_tasks() }, "4@0 master"),
        (NodeLogRequest { source: Some(Source::Task(1)), ..all_tasks() }, ""),
        (NodeLogRequest { first_container: 5, last_container: 5, ..all_tasks() }, "5@0 old run"),
        (NodeLogRequest { outputs: vec![1], ..all_tasks() }, ""),
        (resuming(vec![position(5, 4), position(7, 9)]), "5@4 run, 7@4096 tail"),
        (resuming(vec![position(5, 8), position(7, 4100)]), "rewound 5@0 old run, 7@4100 "),
    ] {
        let said = chunks(&archive, 2, &request).into_iter().map(|chunk| {
            let (LogPosition { container, offset, .. }, data) =
                (chunk.position.unwrap(), chunk.data.escape_ascii());
            assert!(chunk.ended);
            format!("{}{container}@{offset} {data}", if chunk.rewound { "rewound " } else { "" })
        });
        assert_eq!(Vec::from_iter(said).join(", "), expected);
    }
    let pieces = chunks(&archive, 1, &all_tasks());
    assert_eq!(Vec::from_iter(pieces.iter().map(|chunk| chunk.ended)), [false, false, true]);
    assert!(pieces.iter().flat_map(|chunk| &chunk.data).eq(&large));
}

#[tokio::test]
async fn a_job_that_does_not_fit_costs_the_others_nothing_and_room_comes_back_with_jobs() {
    let folder = tempfile::tempdir().unwrap();
    let archive = open(&folder, 1000);
    let mut pack = PackWriter::new(archive.clone(), "n1", NOW).unwrap();
    pack.add(piece(Some(0), 9, 0, [b'x'; 900])).await.unwrap();
    assert!(matches!(pack.add(piece(Some(0), 9, 900, [b'x'; 900])).await, Err(NotKept::OverLimit(_))));
    pack.drop_section().await.unwrap();
    for job in [2, 1] {
        pack.add(piece(Some(0), job, 0, [job as u8; 400])).await.unwrap();
        pack.close_section(span(job)).await.unwrap();
    }
    pack.finish().await.unwrap();
    assert_eq!(archive.jobs(), [JobId(1), JobId(2)]);
    assert!(archive.reserve(400).is_err());

    let being_read = archive.sections(JobId(1), "n1");
    archive.sweep(&[JobId(1), JobId(2)].into(), NOW).unwrap();
    assert_eq!(archive.jobs(), [JobId(1)]);
    assert_eq!(chunks(&archive, 1, &all_tasks())[0].data, [1; 400][..]);
    drop(being_read);
    archive.sweep(&BTreeSet::new(), NOW + LIFE + LIFE).unwrap();
    assert_eq!((files(&archive), archive.state.lock().bytes), (0, 0));
}

#[tokio::test]
async fn a_crash_or_a_damaged_pack_leaves_an_archive_that_opens() {
    let folder = tempfile::tempdir().unwrap();
    let archive = open(&folder, 1000);
    let mut pack = PackWriter::new(archive.clone(), "n1", NOW).unwrap();
    pack.add(piece(Some(0), 1, 0, "half")).await.unwrap();
    pack.close_section(span(1)).await.unwrap();
    for (name, content) in [("n2.1", &b""[..]), ("n2.2", &[0xff; 64]), ("n2.3", b"junk\x04\0\0\0\0\0\0\0")] {
        fs::write(archive.folder.join(name), content).unwrap();
    }
    let restarted = open(&folder, 1000);
    assert_eq!((restarted.jobs(), files(&restarted)), (vec![], 3));
    drop(pack);
    assert_eq!(archive.state.lock().bytes, 0);
}
