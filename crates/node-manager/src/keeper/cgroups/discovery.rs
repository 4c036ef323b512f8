//! Finds the cgroups that this process is in, and makes room beneath them.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use rustix::process::{getpid, getppid};

use super::{Controller, Layout};
use crate::keeper::procfs::parse_pids;

const V1_NAMES: [&str; Controller::COUNT] = ["memory", "cpu", "cpuacct", "pids", "freezer"];
const V2_CONTROLLERS: [&str; 3] = ["memory", "cpu", "pids"];
/// Where the node manager and the keeper move to, since a v2 group that has limits beneath it may hold no process.
const DAEMONS: &str = "heddle-daemons";

/// Our own cgroups: in v1 if it has every controller that is needed, or else in v2.
pub fn own(mountinfo: &str, membership: &str) -> Option<Layout> {
    let v1: Option<Vec<_>> = V1_NAMES.iter().map(|name| folder(mountinfo, membership, Some(name))).collect();
    match v1.and_then(|folders| folders.try_into().ok()) {
        Some(folders) => Some(Layout::V1(folders)),
        None => folder(mountinfo, membership, None).map(|own| match own.parent() {
            Some(parent) if own.ends_with(DAEMONS) => Layout::V2(parent.to_owned()),
            _ => Layout::V2(own),
        }),
    }
}

/// The folder of our group in a v1 controller's hierarchy or, with none named, in v2's.
fn folder(mountinfo: &str, membership: &str, controller: Option<&str>) -> Option<PathBuf> {
    let lists = |list: &str, name| list.split(',').any(|listed| listed == name);
    let group = membership.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers, controller.unwrap_or("")).then_some(Path::new(group))
    })?;
    mountinfo.lines().rev().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let (&[_, _, _, root, point, ..], &[kind, _, options]) =
            (&*Vec::from_iter(mount.split(' ')), &*Vec::from_iter(filesystem.split(' ')))
        else {
            return None;
        };
        let matches = controller.map_or(kind == "cgroup2", |name| kind == "cgroup" && lists(options, name));
        // In a container only part of the hierarchy is mounted.
        matches.then(|| Some(Path::new(point).join(group.strip_prefix(root).ok()?)))?
    })
}

/// Lets the groups beneath a v2 group have limits.
pub fn enable_controllers(group: &Path) -> io::Result<()> {
    let lists_all = |file| {
        let listed = fs::read_to_string(group.join(file))?;
        io::Result::Ok(
            V2_CONTROLLERS.iter().all(|name| listed.split_whitespace().any(|listed| listed == *name)),
        )
    };
    if lists_all("cgroup.subtree_control")? {
        return Ok(());
    }
    if !lists_all("cgroup.controllers")? {
        return Err(io::Error::other(format!(
            "{} lacks the memory, cpu or pids controller",
            group.display()
        )));
    }
    let members: Vec<_> = parse_pids(&fs::read_to_string(group.join("cgroup.procs"))?).collect();
    // Only the root of the hierarchy, which has no type, is spared the rule.
    if !members.is_empty() && group.join("cgroup.type").exists() {
        // Pid 1 is here only if this is a container, whose whole group is ours.
        if members.iter().any(|&pid| pid != getpid() && Some(pid) != getppid() && !pid.is_init()) {
            return Err(io::Error::other(format!("{} is shared with other programs", group.display())));
        }
        fs::create_dir_all(group.join(DAEMONS))?;
        members
            .iter()
            .try_for_each(|pid| fs::write(group.join(DAEMONS).join("cgroup.procs"), pid.to_string()))?;
    }
    fs::write(group.join("cgroup.subtree_control"), V2_CONTROLLERS.map(|name| format!("+{name}")).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mount(root: &str, point: &str, kind: &str, options: &str) -> String {
        format!("37 36 0:33 {root} {point} rw,relatime shared:9 - {kind} cgroup {options}\n")
    }

    #[test]
    fn hybrid_containerised_and_unified_hosts_are_told_apart() {
        let unified = mount("/", "/cg/unified", "cgroup2", "rw");
        let v1 = ["memory", "cpu,cpuacct", "pids", "freezer"];
        let mounts: String = v1
            .iter()
            .map(|name| mount("/docker/a", &format!("/cg/{name}"), "cgroup", &format!("rw,{name}")))
            .collect();
        let membership =
            v1.iter().map(|name| format!("1:{name}:/docker/a/nm\n")).collect::<String>() + "0::/service\n";

        let expected = ["memory", "cpu,cpuacct", "cpu,cpuacct", "pids", "freezer"]
            .map(|name| format!("/cg/{name}/nm").into());
        assert_eq!(own(&(mounts + &unified), &membership), Some(Layout::V1(expected)));
        assert_eq!(own(&unified, &membership), Some(Layout::V2("/cg/unified/service".into())));
        assert_eq!(
            own(&unified, "0::/service/heddle-daemons\n"),
            Some(Layout::V2("/cg/unified/service".into()))
        );
        assert_eq!(own("", &membership), None);
    }
}
