//! The file that says how a cluster is shared.

use std::{collections::BTreeMap, iter, path::Path};

use heddle_protocol::{
    settings::{self, Entry, FileError, Value},
    sharing::{UNIT_WEIGHT, WHOLE},
    units::{Cpus, Size},
    wire::{
        Portion, Queue, Sharing,
        portion::{self, Amounts},
    },
};

use crate::{
    Error,
    prepared::millis,
    values::{duration, plain, quantity, set, table, words},
};

/// Sets one key.
type Setter<T> = fn(&mut T, &Value) -> Result<(), String>;

const KEYS: &[(&str, Setter<Sharing>)] = &[
    ("reserve_after", |sharing, value| set(&mut sharing.reserve_after_ms, millis(duration(value)?))),
    ("preemption", |_, value| table(value)),
    ("preemption.notice", |sharing, value| set(&mut sharing.notice_ms, millis(duration(value)?))),
    ("preemption.grace", |sharing, value| set(&mut sharing.grace_ms, millis(duration(value)?))),
    ("queue", |sharing, value| table(value).and_then(|()| set(&mut sharing.queues, Vec::new()))),
];

const QUEUE_KEYS: &[(&str, Setter<Queue>)] = &[
    ("guaranteed", |queue, value| set(&mut queue.guaranteed, Some(portion(value)?))),
    ("max", |queue, value| set(&mut queue.max, Some(portion(value)?))),
    ("user_max", |queue, value| set(&mut queue.user_max, Some(portion(value)?))),
    ("weight", |queue, value| {
        // What is out of range saturates, and is refused with the other rules.
        let weight = plain::<f64>(value, "a number")? * f64::from(UNIT_WEIGHT);
        set(&mut queue.weight, if weight < 1.0 { 0 } else { weight.round() as u32 })
    }),
    ("users", |queue, value| set(&mut queue.users, users(value)?)),
    ("max_priority", |queue, value| set(&mut queue.max_priority, Some(plain(value, "a whole number")?))),
];

const AMOUNT_KEYS: &[(&str, Setter<Amounts>)] = &[
    ("cpus", |amounts, value| set(&mut amounts.millicpus, Some(quantity(value, str::parse::<Cpus>)?.0))),
    ("memory", |amounts, value| set(&mut amounts.memory_bytes, Some(quantity(value, str::parse::<Size>)?.0))),
    ("gpus", |amounts, value| set(&mut amounts.gpus, Some(plain(value, "a whole number")?))),
];

/// Queues that have been read and checked. It needs no cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueFile(pub(crate) Sharing);

impl QueueFile {
    /// Reads a queue file. Every error names the file and the line.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        settings::read_text(path).and_then(|text| parse(path, &text)).map_err(Error::bad_settings_file)
    }

    /// Reads the text of one.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        parse(Path::new("queues"), text).map_err(Error::bad_settings_file)
    }
}

fn parse(path: &Path, text: &str) -> Result<QueueFile, FileError> {
    let entries = settings::parse(path, text)?;
    // It is more likely to have lost its content than to mean that every queue should go.
    if entries.is_empty() {
        return Err(FileError::new(
            path,
            None,
            "is empty\nhint: for one queue that all share, write [queue.default]",
        ));
    }
    let mut reader =
        Reader { sharing: Sharing::standard(), places: BTreeMap::new(), lines: text.lines().collect() };
    for (number, entry) in entries.iter().enumerate() {
        let problem = |problem| FileError::new(path, Some(entry.line), problem);
        reader.read(entry, entries.get(number + 1)).map_err(problem)?;
    }
    reader.sharing.validate().map_err(|invalid| {
        let mut keys = iter::successors(Some(&*invalid.key), |key| Some(key.rsplit_once('.')?.0));
        let blamed = keys.find_map(|key| entries.iter().find(|entry| entry.key == key));
        FileError::new(path, blamed.map(|entry| entry.line), &invalid)
    })?;
    Ok(QueueFile(reader.sharing))
}

struct Reader<'a> {
    sharing: Sharing,
    /// Where each queue is in it, by its table.
    places: BTreeMap<&'a str, usize>,
    lines: Vec<&'a str>,
}

impl<'a> Reader<'a> {
    /// A table's first key is its `next` entry.
    fn read(&mut self, entry: &'a Entry, next: Option<&Entry>) -> Result<(), String> {
        let Some(name) = entry.key.strip_prefix("queue.") else {
            return set_key(KEYS, &mut self.sharing, &entry.key, entry);
        };
        let (table, key) = entry.key.rsplit_once('.').unwrap_or_default();
        let is_queue = match self.places.get(table) {
            Some(_) => self.is_child(key, entry, next),
            None => table == "queue" && entry.value == Value::Table,
        };
        if is_queue {
            self.places.insert(&entry.key, self.sharing.queues.len());
            self.sharing.queues.push(Queue::named(name));
            Ok(())
        } else if let Some(&place) = self.places.get(table) {
            set_key(QUEUE_KEYS, &mut self.sharing.queues[place], key, entry)
        } else if let Some(amounts) = self.amounts(table) {
            set_key(AMOUNT_KEYS, amounts, key, entry)
        } else {
            let hint = "hint: a queue is a table, such as [queue.NAME] or [queue.NAME.CHILD], with no quotes";
            Err(format!("`{}` is in no queue\n{hint}", entry.key.escape_debug()))
        }
    }

    /// `maks = { cpus = 4 }` and `user.max = "5%"` are tables too, so only one with a `[header]` will do.
    fn is_child(&self, key: &str, entry: &Entry, next: Option<&Entry>) -> bool {
        let has_header =
            self.lines.get(entry.line - 1).is_some_and(|line| line.trim_start().starts_with('['));
        let first_value = next.filter(|next| next.value != Value::Table);
        let first_key = first_value.and_then(|next| next.key.strip_prefix(&entry.key)?.strip_prefix('.'));
        let holds_amounts = first_key.is_some_and(|first| setter(AMOUNT_KEYS, first).is_some());
        entry.value == Value::Table && has_header && !holds_amounts && setter(QUEUE_KEYS, key).is_none()
    }

    /// Those of the portion that has this table.
    fn amounts(&mut self, table: &str) -> Option<&mut Amounts> {
        let (queue, key) = table.rsplit_once('.')?;
        let queue = &mut self.sharing.queues[*self.places.get(queue)?];
        let given = match key {
            "guaranteed" => &mut queue.guaranteed,
            "max" => &mut queue.max,
            "user_max" => &mut queue.user_max,
            _ => return None,
        };
        match given.as_mut()?.portion.as_mut()? {
            portion::Portion::Amounts(amounts) => Some(amounts),
            portion::Portion::Millionths(_) => None,
        }
    }
}

fn setter<T>(keys: &[(&str, Setter<T>)], key: &str) -> Option<Setter<T>> {
    keys.iter().find_map(|&(known, setter)| (known == key).then_some(setter))
}

/// `key` is the end of the entry's.
fn set_key<T>(keys: &[(&str, Setter<T>)], target: &mut T, key: &str, entry: &Entry) -> Result<(), String> {
    let Some(setter) = setter(keys, key) else {
        let prefix = entry.key.strip_suffix(key).unwrap_or_default();
        let known = Vec::from_iter(keys.iter().map(|&(known, _)| known));
        let otherwise =
            format!("the keys here are {}; each queue has a [queue.NAME] header", known.join(", "));
        return Err(settings::unknown_key_under(prefix, key, known, &otherwise));
    };
    setter(target, &entry.value).map_err(|problem| format!("`{}` {problem}", entry.key.escape_debug()))
}

/// A table's amounts follow it.
fn portion(value: &Value) -> Result<Portion, String> {
    if *value == Value::Table {
        return Ok(Portion { portion: Some(portion::Portion::Amounts(Amounts::default())) });
    }
    let text = value.text()?.trim();
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|&percent| percent >= 0.0).ok_or_else(|| {
        let forms = "a part of the cluster, such as \"40%\" or { cpus = 100, memory = \"1TiB\" }";
        format!("must be {forms}, not `{}`", text.escape_debug())
    })?;
    Ok(Portion::of((percent * f64::from(WHOLE / 100)).round() as u32))
}

fn users(value: &Value) -> Result<Vec<String>, String> {
    // The cluster would take it to mean everyone, and its writer may have meant nobody.
    let empty = "is empty\nhint: leave it out to allow everyone, or write [\"admin\"] for admins alone";
    Some(words(value)?).filter(|users| !users.is_empty()).ok_or_else(|| empty.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Sharing, String> {
        QueueFile::from_toml(text).map(|file| file.0).map_err(|error| error.to_string())
    }

    #[test]
    fn every_key_reaches_its_field() {
        let text = "reserve_after = '1m'\n[preemption]\ngrace = '2s'\n\
            [queue.a.b]\n[queue.c]\nweight = 0.25\nusers = [' ada', 'bob']\nmax_priority = -1\n\
            [queue.a]\nguaranteed = ' 12.5 %'\nmax = { cpus = 0.5, memory = '1KiB' }\nuser_max.gpus = 0\n";
        let amounts = |millicpus, memory_bytes, gpus| {
            Some(Portion {
                portion: Some(portion::Portion::Amounts(Amounts { millicpus, memory_bytes, gpus })),
            })
        };
        let a = Queue {
            guaranteed: Some(Portion::of(125_000)),
            max: amounts(Some(500), Some(1024), None),
            user_max: amounts(None, None, Some(0)),
            ..Queue::named("a")
        };
        let users = vec!["ada".into(), "bob".into()];
        let c = Queue { weight: 250, users, max_priority: Some(-1), ..Queue::named("c") };
        let Sharing { queues, notice_ms, grace_ms, reserve_after_ms } = load(text).unwrap();
        assert_eq!((notice_ms, grace_ms, reserve_after_ms), (5000, 2000, 60_000));
        assert_eq!(queues.len(), 3);
        for queue in [a, Queue::named("a.b"), c] {
            assert!(queues.contains(&queue), "{queue:?} in {queues:?}");
        }
        assert_eq!(load("[preemption]").unwrap(), Sharing::standard());
        assert!(load("# nothing").unwrap_err().starts_with("queues: is empty"));
    }

    #[test]
    fn the_example_is_sound() {
        QueueFile::load(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/queues.toml")).unwrap();
    }

    #[test]
    fn a_mistake_is_reported_with_its_line_and_never_becomes_a_queue() {
        let nearest = "unknown key `queue.a.garanteed`\nhint: the nearest known key is `guaranteed`";
        for (lines, line, expected) in [
            ("garanteed = '5%'", 2, nearest),
            ("garanteed = { cpus = 4 }", 2, nearest),
            ("garanteed = {}", 2, nearest),
            ("garanteed.cpus = 4", 2, nearest),
            ("[queue.a.garanteed]\ncpus = 4", 2, nearest),
            ("user.max = '5%'", 2, "unknown key `queue.a.user`"),
            ("b = { weight = 2 }", 2, "each queue has a [queue.NAME] header"),
            ("max = { cpu = 4 }", 2, "`queue.a.max.cpu`\nhint: the nearest known key is `cpus`"),
            ("[queue.a.max]\n\nmemory = 4", 4, "`queue.a.max.memory` is wrong: `4` needs a unit"),
            ("[queue.a.users]", 2, "takes a list, not a table"),
            ("[queues.b]", 2, "the nearest known key is `queue`"),
            ("[preemption]\nnotise = '1s'", 3, "the nearest known key is `preemption.notice`"),
            ("[preemption]\ngrace = '2d'", 3, "`preemption.grace` is longer than the limit"),
            ("[queue]\nmax = '5%'", 3, "`queue.max` is in no queue"),
            ("[queue.'b.c']", 2, "`queue.b.c` is in no queue"),
            ("[queue.'b c']", 2, "has a name that may hold only"),
            ("max = 40", 2, "must be a part of the cluster, such as \"40%\""),
            ("max = '-1%'", 2, "must be a part of the cluster"),
            ("max = 'nan%'", 2, "must be a part of the cluster"),
            ("max = '101%'", 2, "`queue.a.max` must be at most 100%"),
            ("max = {}", 2, "or give cpus, memory or gpus"),
            ("weight = 0", 2, "`queue.a.weight` must be from 0.001 to 1000"),
            ("weight = 0.0009", 2, "`queue.a.weight` must be from"),
            ("weight = -inf", 2, "`queue.a.weight` must be from"),
            ("users = []", 2, "`queue.a.users` is empty"),
            ("users = 'ada, bob'", 2, "takes a user's name"),
            ("guaranteed = '60%'\n[queue.b]\nguaranteed = '50%'", 4, "add up to more than the cluster"),
        ] {
            let error = load(&format!("[queue.a]\n{lines}\n")).expect_err(lines);
            assert!(
                error.starts_with(&format!("queues:{line}: ")) && error.contains(expected),
                "{lines}: {error}"
            );
        }
        assert!(load("\n[queue]").unwrap_err().starts_with("queues:2: `queue` is required"));
    }
}
