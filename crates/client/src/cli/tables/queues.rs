//! The tree of queues.

use super::{amounts, maybe, table, text};
use crate::{
    Queues,
    wording::{portion, queue_notes},
};

pub fn queues(queues: &Queues) -> String {
    let rows = queues.queues.iter().map(|queue| {
        let indent = "  ".repeat(queue.name.matches('.').count());
        [
            text(format!("{indent}{}", queue.name)),
            maybe(queue.guaranteed.map(portion)),
            maybe(queue.max.map(portion)),
            maybe(queue.user_max.map(portion)),
            text(queue.weight),
            amounts(queue.used),
            format!("{:.1}%", queue.share_percent),
            amounts(queue.opportunistic),
            text(queue.waiting_containers),
            text(queue.jobs),
            text(queue_notes(queue)),
        ]
    });
    let header = [
        "QUEUE",
        "GUARANTEED",
        "MAX",
        "USER-MAX",
        "WEIGHT",
        "USED",
        "SHARE",
        "OPPORTUNISTIC",
        "WAITING",
        "JOBS",
        "NOTE",
    ];
    table(header, rows)
}

#[cfg(test)]
mod tests {
    use heddle_protocol::{Resources, wire};

    use super::*;
    use crate::{Cpus, QueueFile, Size};

    #[test]
    fn queues_are_a_tree_with_their_portions_as_they_were_given() {
        let file =
            "[queue.a]\nguaranteed = '33.3%'\nusers = ['ada']\n[queue.a.b]\nmax.gpus = 0\nweight = 0.5";
        let used = Some(Resources::new(Cpus(1000), Size::mib(512)));
        let status = wire::QueueStatus { used, waiting_containers: 7, jobs: 2, ..Default::default() };
        let reply = wire::QueuesReply {
            sharing: Some(QueueFile::from_toml(file).unwrap().0),
            queues: vec![status; 2],
            capacity: Some(Resources::new(Cpus(8000), Size::mib(1024))),
        };
        let expected = "\
QUEUE  GUARANTEED  MAX     WEIGHT  USED                  SHARE  WAITING  JOBS  NOTE
a      33.3%       -       1       cpus=1,memory=512MiB  50.0%  7        2     only for ada
  a.b  -           gpus=0  0.5     cpus=1,memory=512MiB  50.0%  7        2";
        assert_eq!(queues(&reply.into()), expected);
    }
}
