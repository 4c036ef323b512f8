//! The metrics that each daemon has of itself.

use std::fmt;

use heddle_protocol::wire::{ContainerState, DiskFigures, ManagerVitals, NodeFigures, ProcessFigures};

use super::sheet::{Sheet, seconds, variants};

pub fn manager(sheet: &mut Sheet<'_>, vitals: &ManagerVitals) -> fmt::Result {
    let standing = vitals.standing.clone().unwrap_or_default();
    sheet.one("heddle_rm_leader", "Whether this resource manager leads.", standing.leads)?;
    sheet.one("heddle_rm_can_lead", "Whether it leads, or could take over.", standing.trouble.is_empty())?;
    if standing.leads {
        sheet.one("heddle_rm_epoch", "The number of the leader's term.", standing.epoch)?;
    }
    disks(sheet, "heddle_rm", &vitals.disks)?;
    vitals.process.iter().try_for_each(|it| process(sheet, it))
}

#[rustfmt::skip]
pub fn node(sheet: &mut Sheet<'_>, node: &NodeFigures) -> fmt::Result {
    sheet.amount("heddle_node_capacity", "What the node offers.", node.capacity)?;
    sheet.amount("heddle_node_reserved", "What its guaranteed containers hold.", node.reserved)?;
    if let Some(used) = node.used {
        sheet.one("heddle_node_used_memory_bytes", "The memory that its containers use.", used.memory_bytes as f64)?;
        sheet.one("heddle_node_used_cpu_seconds_total", "The CPU time that scrapes have seen them use.", seconds(used.cpu_micros))?;
    }
    let count = |state| node.containers.iter().find(|it| it.state == state).map_or(0.0, |it| it.count as f64);
    let states = variants(ContainerState::as_str_name).filter(|&(state, _)| state != ContainerState::Done as i32);
    let states = states.map(|(state, word)| ([("state", word)], count(state)));
    sheet.family("heddle_node_containers", "Containers that have not ended.", states)?;

    let totals = node.totals.clone().unwrap_or_default();
    for (name, help, value) in [
        ("heddle_node_containers_launched_total", "Processes started in containers.", totals.launched),
        ("heddle_node_containers_completed_total", "Containers that exited with 0.", totals.completed),
        ("heddle_node_containers_failed_total", "Containers that ended badly.", totals.failed),
        ("heddle_node_containers_killed_total", "Containers that were stopped, preempted or drained.", totals.killed),
        ("heddle_node_oom_kills_total", "Containers that were killed for their memory.", totals.out_of_memory),
        ("heddle_node_cache_bytes", "The disk that cached packages take.", node.cache_bytes),
        ("heddle_node_log_bytes", "The disk that containers' logs take.", node.log_bytes),
    ] {
        sheet.one(name, help, value as f64)?;
    }
    sheet.histogram("heddle_node_launch_seconds", "From taking a container in until it has a process.", totals.launches.as_ref())?;
    disks(sheet, "heddle_node", &node.disks)?;
    node.process.iter().try_for_each(|it| process(sheet, it))
}

fn disks(sheet: &mut Sheet<'_>, prefix: &str, disks: &[DiskFigures]) -> fmt::Result {
    let each = |bytes: fn(&DiskFigures) -> u64| {
        disks.iter().map(move |it| ([("folder", &*it.folder)], bytes(it) as f64))
    };
    sheet.family(
        &format!("{prefix}_disk_size_bytes"),
        "The size of a folder's disk.",
        each(|it| it.size_bytes),
    )?;
    sheet.family(
        &format!("{prefix}_disk_free_bytes"),
        "The room on a folder's disk.",
        each(|it| it.free_bytes),
    )
}

#[rustfmt::skip]
fn process(sheet: &mut Sheet<'_>, process: &ProcessFigures) -> fmt::Result {
    sheet.family("heddle_build_info", "The daemon's release.", [([("version", &*process.release)], 1.0)])?;
    sheet.one("process_start_time_seconds", "When the daemon started, since 1970.", process.started_at as f64)?;
    sheet.one("process_cpu_seconds_total", "The CPU time that it has used.", seconds(process.cpu_micros))?;
    sheet.one("process_resident_memory_bytes", "Its resident memory.", process.resident_bytes as f64)?;
    sheet.one("process_open_fds", "Its open descriptors.", process.open_files as f64)?;
    sheet.one("process_max_fds", "The most that it may have.", process.most_files as f64)
}
