//! The command line's grammar. The comments here are its `--help`.

mod belongings;
mod changes;
mod cluster;
mod listing;
mod sessions;
mod users;
mod yarn;

use std::{path::PathBuf, time::Duration};

use clap::{
    Args, Parser, Subcommand,
    builder::NonEmptyStringValueParser,
    error::{ContextKind, ContextValue},
};
use heddle_protocol::units::parse_duration;

pub use self::{belongings::*, changes::*, cluster::*, listing::*, sessions::*, users::*, yarn::*};

const JOB_HELP: &str = "An id, NAME (your active job of that name, or else your latest) or USER/NAME";

/// Runs services and batch jobs on a Heddle cluster.
#[derive(Debug, Parser)]
#[command(
    name = "heddle",
    version,
    after_help = "\
To begin:
  heddle up
  heddle run -- echo hello

Exit codes: 0 done; 1 the job or the request failed; 2 bad usage or a bad file; 124 --timeout ran out."
)]
pub struct Arguments {
    /// The credentials file [default: $HEDDLE_CONFIG, or else ~/.config/heddle/config.toml]
    #[arg(long, global = true, value_name = "FILE", display_order = 100)]
    pub config: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Command,
}

impl Arguments {
    /// Reads this process's arguments, or exits saying what is wrong with them.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            // Other tools' words for it, which no likeness of spelling would find.
            if let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand)
                && matches!(&**typed, "stop" | "cancel")
            {
                error.insert(ContextKind::SuggestedSubcommand, ContextValue::String("kill".into()));
            }
            error.exit()
        })
    }
}

// Every job waits for the command line to start, so only the flags of the command that was typed are built.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Start a cluster on this machine, whose tasks run as you
    Up {
        /// How many nodes share the machine [default: 1, or as many as last time]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=64))]
        nodes: Option<u32>,
        /// Also serve Hadoop's clients, such as Spark and Flink, on loopback. Nodes get your JAVA_HOME and HADOOP_CLASSPATH
        #[arg(long)]
        yarn: bool,
        /// Go back to this file from `heddle backup`. The cluster must be down
        #[arg(long, value_name = "FILE")]
        restore: Option<PathBuf>,
        /// Where the cluster keeps its state [default: ~/.local/share/heddle]
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
    },
    /// Kill the jobs of the cluster that `up` started, and stop it
    Down {
        /// Where the cluster keeps its state [default: that of the cluster which `up` last made your default]
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
    },
    /// Run a command on the cluster, show its output, and exit with its code
    ///
    /// It runs in this folder with this environment, unless it is isolated. Ctrl-C kills it.
    #[command(after_help = "\
Examples:
  heddle run -- make test
  heddle run -it -- bash
  heddle run --tasks 8 --cpus 0.5 -- ./simulate --seed '${HEDDLE_TASK}'
  heddle run --each-line files.txt --parallel 4 -- gzip '${HEDDLE_INPUT}'")]
    Run(Box<Run>),
    /// Run a command inside a running task's container, and exit with its code
    #[command(after_help = "\
Examples:
  heddle exec web -- ls -l
  heddle exec web --task 2 -it -- bash
  heddle exec dask --task worker/3 -- env")]
    Exec(Exec),
    /// Submit a job file, and print the job's id once it is stored
    Submit {
        /// A job file: TOML, or Samza's .properties
        file: PathBuf,
        /// Then wait for the job to end
        #[arg(long)]
        wait: bool,
        /// Submitting again with the same key gives the same job
        #[arg(long, value_name = "K", value_parser = NonEmptyStringValueParser::new())]
        key: Option<String>,
    },
    /// Make a job match its file: create it, roll it to a new version, or do nothing
    ///
    /// The job is your active one of the file's name, and its id is printed. Tasks are replaced within
    /// `max_unavailable`, and a version that fails is rolled back.
    Apply(Apply),
    /// Roll a job back to the version that it ran before this one
    Rollback {
        #[arg(help = JOB_HELP)]
        job: String,
        /// Follow the rollout. Exits with 1 if it fails
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Set how many tasks a service has
    ///
    /// The tasks with the highest numbers are the ones to go. Their state folders are kept.
    Scale(Scale),
    /// Start tasks again on their nodes: one, those of a role, or all, within `max_unavailable`
    #[command(after_help = "\
Examples:
  heddle restart web --wait
  heddle restart dask --role worker
  heddle restart db --task 2 --force")]
    Restart(Restart),
    /// Move a task, with its state, to another node
    ///
    /// Room is reserved there before the task is stopped. If the move fails, the task stays where it was.
    #[command(after_help = "\
Examples:
  heddle move db --task 2 --to n3 --wait
  heddle move db --task 2 --to standby
  heddle move dask --task worker/3 --to any")]
    Move(Move),
    /// Show what has happened to a job, or to the cluster and all the jobs that you may see inside
    Events {
        #[arg(help = JOB_HELP)]
        job: Option<String>,
        /// Go on until the job has ended or, with no job, until interrupted. With --json, each line is an event
        #[arg(long, short)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Manage the state folders of stateful jobs, which outlive them
    #[command(subcommand)]
    State(State),
    /// Check a job file, with no cluster
    Check {
        /// A job file: TOML, or Samza's .properties
        file: PathBuf,
        /// Print the job with every default filled in
        #[arg(long)]
        json: bool,
    },
    /// Show a job: its version, tasks, standbys, recent actions and metrics
    Status {
        #[arg(help = JOB_HELP)]
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Say why a job waits or has failed, and what would help
    Why {
        #[arg(help = JOB_HELP)]
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the active jobs
    #[command(after_help = "\
Examples:
  heddle list --user ada --queue research
  heddle list --all --search nightly --limit 10
  heddle list --state failed,killed")]
    List(List),
    /// Show what a job has been asked to be, under the keys of a job file
    Inspect {
        #[arg(help = JOB_HELP)]
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Watch the jobs, nodes and queues, and what needs attention
    ///
    /// `?` shows the keys, and `q` quits. Without a terminal, or with --json, it prints one snapshot.
    Top {
        #[command(flatten)]
        format: Format,
    },
    /// Print a script that has a shell complete commands and flags
    #[command(after_help = "\
Examples:
  source <(heddle completions bash)
  heddle completions fish > ~/.config/fish/completions/heddle.fish")]
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
    /// Wait for a job to end. Exits with 1 unless it succeeded
    Wait {
        #[arg(help = JOB_HELP)]
        job: String,
        /// Wait only until it is running
        #[arg(long)]
        running: bool,
        /// Give up after this long, and exit with 124
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        timeout: Option<Duration>,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a job, and return when its processes are gone
    Kill {
        #[arg(help = JOB_HELP)]
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Freeze a job's tasks. They keep what they reserve
    Pause {
        #[arg(help = JOB_HELP)]
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Let a paused job's tasks carry on
    Resume {
        #[arg(help = JOB_HELP)]
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Make a job's opportunistic tasks guaranteed, as room allows
    Promote {
        #[arg(help = JOB_HELP)]
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Show what a job's tasks wrote
    ///
    /// With --task, the exact bytes of that task's latest run. Without, the lines of every task, or of a
    /// role's, each after the name of its task.
    Logs(Logs),
    /// Run one of your finished jobs again, and print the new id
    Rerun {
        #[arg(help = JOB_HELP)]
        job: String,
        /// Only the tasks that did not succeed
        #[arg(long)]
        failed: bool,
        /// Then wait for the job to end
        #[arg(long)]
        wait: bool,
    },
    /// Forget finished jobs, with their events and the files that only they needed
    ///
    /// State folders stay. Logs stay on their nodes until they grow old, but can no longer be read.
    #[command(after_help = "\
Examples:
  heddle purge j7 j8
  heddle purge --older-than 30d
  heddle purge --all --all-users")]
    Purge(Purge),
    /// List the nodes
    Nodes {
        #[command(flatten)]
        format: Format,
    },
    /// List the resource managers, and which of them leads. Exits with 1 if none does
    Managers {
        /// Ask only this one, and exit with 0 if it answers at all [default: the first in the credentials file]
        #[arg(long, value_name = "HOST:PORT", value_parser = heddle_protocol::transport::parse_address)]
        check: Option<Option<String>>,
        #[command(flatten)]
        format: Format,
    },
    /// Empty nodes, so that they can be switched off
    ///
    /// Service tasks are moved, and batch tasks finish. Running it again changes the timeout.
    #[command(after_help = "\
Examples:
  heddle drain n1 n2 --timeout 1h --wait
  heddle drain n3 --in-place --wait && ssh n3 reboot")]
    Drain {
        /// Their names. No task is moved from one of them to another
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        #[command(flatten)]
        flags: DrainFlags,
    },
    /// Put nodes that are draining or decommissioned back in service
    Undrain {
        /// Their names
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Remove nodes that are lost, or are decommissioned and switched off
    ///
    /// A node that has a task's state is refused. One that comes back joins afresh, and is given work.
    Forget {
        /// Their names
        #[arg(required = true, value_name = "NODE")]
        nodes: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show or replace the lists of hosts that are included and excluded
    Hosts {
        #[command(subcommand)]
        command: Option<Hosts>,
        /// Print JSON
        #[arg(long, global = true)]
        json: bool,
    },
    /// Show the queues, with their shares and their use, or replace them
    Queues {
        #[command(subcommand)]
        command: Option<Queues>,
        /// Print JSON
        #[arg(long, global = true)]
        json: bool,
    },
    /// Open the web UI in a browser, signed in as you
    ///
    /// With no display, it prints a link instead. $BROWSER names the program to open it with.
    Ui {
        #[arg(help = JOB_HELP)]
        job: Option<String>,
        /// Only print the link, which works once, for two minutes
        #[arg(long)]
        print: bool,
    },
    /// Manage your secrets
    #[command(subcommand)]
    Secret(Secret),
    /// Manage users' credentials
    #[command(subcommand)]
    Token(Token),
    /// Say who the cluster takes you for, with your role and when your token expires
    Whoami {
        #[command(flatten)]
        format: Format,
    },
    /// Show who has changed what, and who was refused. Only for admins
    Audit(Audit),
    /// Write a Hadoop configuration folder and a token, and print the `export` lines that use them
    ///
    /// Spark, Flink and Hadoop's own commands then run on this cluster. A small job first checks that every node
    /// knows your account, and shares the staging folder.
    #[command(after_help = "\
Examples:
  eval \"$(heddle yarn-config ~/heddle-yarn)\"
  eval \"$(heddle yarn-config ~/heddle-yarn --staging-dir /shared/staging)\"")]
    YarnConfig(YarnConfig),
    /// Write a backup of the running resource manager, for `heddle-rm --restore`
    ///
    /// Only for admins. The file holds the cluster's keys and every user's secrets.
    Backup {
        /// It appears whole or not at all, in place of any file of that name
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Clone, Copy, Debug, Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_grammar_is_consistent() {
        Arguments::command().debug_assert();
        for (line, valid) in [
            ("logs a --task w/1 --standby 1", true),
            ("logs a --master --role w", false),
            ("exec a --role w --task 1 -- ls --task", true),
            ("move a --task 1", false),
            ("apply a --wait --dry-run", false),
            ("run --priority -1 -q a --config c true", true),
            ("drain a b --timeout never --in-place --wait --json", true),
            ("drain a --timeout 30", false),
            ("undrain", false),
            ("purge", false),
            ("purge a --all", false),
            ("purge a --all-users", false),
            ("purge --all-users", false),
            ("purge --older-than 1d --all-users --json", true),
            ("token revoke", false),
            ("token revoke 17", false),
            ("token revoke t1 t2 --user a --node n --join-file", true),
            ("token create --user a --role read-only --expires 30d", true),
            ("hosts --json", true),
            ("hosts apply --exclude a --config c --json", true),
            ("hosts apply --dry-run --wait", false),
            ("queues --config c apply a", true),
            ("queues a", false),
        ] {
            let arguments = ["heddle"].into_iter().chain(line.split(' '));
            assert_eq!(Arguments::try_parse_from(arguments).is_ok(), valid, "{line}");
        }
    }

    #[test]
    fn json_may_come_before_a_subcommand() {
        let command = Arguments::parse_from(["heddle", "queues", "--json", "apply", "a"]).command;
        assert!(
            matches!(command, Command::Queues { command: Some(Queues::Apply(it)), .. } if it.format.json)
        );
    }
}
