//! Files that list hosts, in either of Hadoop's forms: plain, or XML.

use std::{collections::BTreeMap, net::IpAddr, path::Path, time::Duration};

use heddle_protocol::{
    settings::{self, FileError, Source},
    spec::check_host,
};
use quick_xml::{Reader, events::Event};

use crate::{Error, Exclusion, HostsChange, Timeout};

const FORM: &str = "hint: write <hosts><host><name>a, b</name><timeout>600</timeout></host></hosts>";

impl HostsChange {
    /// Reads the files of the lists that are to change. Every error names the file and the line.
    pub fn load(include: Option<&Path>, exclude: Option<&Path>) -> Result<Self, Error> {
        let read = |path: Option<&Path>, list| {
            path.map(|path| read(path, list)).transpose().map_err(Error::bad_settings_file)
        };
        let names = |entries: Vec<Exclusion>| entries.into_iter().map(|entry| entry.host).collect();
        let (include, exclude) = (read(include, List::Include)?.map(names), read(exclude, List::Exclude)?);
        Ok(Self { include, exclude, ..Self::default() })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum List {
    Include,
    Exclude,
}

/// Something that was read, after the offset in the text that it was at.
type Placed<T> = (usize, T);

fn read(path: &Path, list: List) -> Result<Vec<Exclusion>, FileError> {
    let text = settings::read_text(path)?;
    // No host's name starts so, whatever the file is called.
    let entries = if text.trim_start().starts_with('<') { xml(&text) } else { Ok(plain(&text)) };
    entries
        .and_then(|entries| checked(entries, list))
        .map_err(|(at, problem)| Source::new(path, &text).error(at, problem))
}

fn checked(entries: Vec<Placed<Exclusion>>, list: List) -> Result<Vec<Exclusion>, Placed<String>> {
    let (mut distinct, mut timeouts) = (Vec::new(), BTreeMap::new());
    for (at, entry) in entries {
        if entry.host.parse::<IpAddr>().is_err() {
            let hint = if entry.host.contains(':') { "\nhint: leave out the port" } else { "" };
            check_host(&entry.host).map_err(|problem| (at, format!("a host's name {problem}{hint}")))?;
        }
        if list == List::Include && entry.timeout.is_some() {
            return Err((at, "a host that is included takes no timeout\nhint: was --exclude meant?".into()));
        }
        match timeouts.insert(entry.host.clone(), entry.timeout) {
            None => distinct.push(entry),
            Some(earlier) if earlier == entry.timeout => {}
            Some(_) => return Err((at, format!("`{}` is listed earlier with another timeout", entry.host))),
        }
    }
    Ok(distinct)
}

fn plain(text: &str) -> Vec<Placed<Exclusion>> {
    let (mut entries, mut at) = (Vec::new(), 0);
    for line in text.split_inclusive(['\n', '\r']) {
        let content = line.split_once('#').map_or(line, |(content, _comment)| content);
        entries.extend(names(content).map(|host| (at, Exclusion { host, timeout: None })));
        at += line.len();
    }
    entries
}

fn names(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| c.is_whitespace() || c == ',').filter(|name| !name.is_empty()).map(str::to_owned)
}

fn xml(text: &str) -> Result<Vec<Placed<Exclusion>>, Placed<String>> {
    let (mut reader, mut document) = (Reader::from_str(text), Document::default());
    reader.config_mut().expand_empty_elements = true;
    loop {
        let at = reader.buffer_position() as usize;
        let event = reader
            .read_event()
            .map_err(|error| (reader.error_position() as usize, format!("this is not XML: {error}")))?;
        match event {
            Event::Start(tag) => document.open(tag.name().into_inner(), at)?,
            Event::End(_) => document.close(at)?,
            Event::Text(text) => document.add_text(&text, at)?,
            Event::CData(text) => document.add_text(&text, at)?,
            Event::GeneralRef(_) | Event::DocType(_) => {
                return Err((at, "entities and DOCTYPE are not read\nhint: write the names out".into()));
            }
            Event::Empty(_) | Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
            Event::Eof if document.inside == Element::None => return Ok(document.entries),
            Event::Eof => return Err((text.trim_end().len(), "the file ends before </hosts>".into())),
        }
    }
}

/// An XML file, as far as it has been read.
#[derive(Default)]
struct Document {
    entries: Vec<Placed<Exclusion>>,
    inside: Element,
    /// The text of these parts of the present `<host>`.
    name: Option<Placed<String>>,
    timeout: Option<Placed<String>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Element {
    #[default]
    None,
    Hosts,
    Host,
    Name,
    Timeout,
}

impl Document {
    fn open(&mut self, tag: &str, at: usize) -> Result<(), Placed<String>> {
        let is_first = |part: &mut Option<_>| part.replace((at, String::new())).is_none();
        self.inside = match (self.inside, tag) {
            (Element::None, "hosts") => Element::Hosts,
            (Element::Hosts, "host") => Element::Host,
            (Element::Host, "name") if is_first(&mut self.name) => Element::Name,
            (Element::Host, "timeout") if is_first(&mut self.timeout) => Element::Timeout,
            _ => return Err((at, format!("<{}> does not belong here\n{FORM}", tag.escape_debug()))),
        };
        Ok(())
    }

    fn add_text(&mut self, text: &str, at: usize) -> Result<(), Placed<String>> {
        match (self.inside, &mut self.name, &mut self.timeout) {
            (Element::Name, Some((_, part)), _) | (Element::Timeout, _, Some((_, part))) => {
                part.push_str(text)
            }
            _ if text.trim().is_empty() => {}
            _ => {
                let at = at + text.len() - text.trim_start().len();
                return Err((at, format!("there is text outside <name> and <timeout>\n{FORM}")));
            }
        }
        Ok(())
    }

    /// The reader has checked that the tag is the right one.
    fn close(&mut self, at: usize) -> Result<(), Placed<String>> {
        self.inside = match self.inside {
            Element::Name | Element::Timeout => Element::Host,
            Element::Host => self.add_host(at).map(|()| Element::Hosts)?,
            Element::Hosts | Element::None => Element::None,
        };
        Ok(())
    }

    fn add_host(&mut self, end: usize) -> Result<(), Placed<String>> {
        let (at, text) = self.name.take().unwrap_or((end, String::new()));
        if names(&text).next().is_none() {
            return Err((at, format!("this <host> has no name\n{FORM}")));
        }
        let timeout = self.timeout.take().map(seconds).transpose()?;
        self.entries.extend(names(&text).map(|host| (at, Exclusion { host, timeout })));
        Ok(())
    }
}

fn seconds((at, text): Placed<String>) -> Result<Timeout, Placed<String>> {
    let seconds: i64 = text.trim().parse().map_err(|_| {
        (
            at,
            format!("<timeout> must be whole seconds, or -1 for never, not `{}`", text.trim().escape_debug()),
        )
    })?;
    Ok(u64::try_from(seconds).map(Duration::from_secs).map_or(Timeout::Never, Timeout::After))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The hosts as `name` or `name=timeout`, or else the error.
    fn load(text: impl AsRef<[u8]>, list: List) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let shown = |Exclusion { host, timeout }| timeout.map(|it| format!("{host}={it}")).unwrap_or(host);
        match read(file.path(), list) {
            Ok(entries) => Vec::from_iter(entries.into_iter().map(shown)).join(" "),
            Err(error) => error.to_string().replace(&*file.path().to_string_lossy(), "FILE"),
        }
    }

    #[test]
    fn both_forms_are_read_however_they_are_saved() {
        let xml = "<?xml version='1.0'?>\n<!-- rack 4 -->\n<hosts>\n <host><name>a</name></host>\n\
            <host><timeout> 90 </timeout><name> b,\n<![CDATA[c]]></name></host>\n\
            <host><name>d</name><timeout>-7</timeout></host>\n\
            <host><name>e</name><timeout>0</timeout></host></hosts>\n";
        for (text, expected) in [
            ("", ""),
            ("# nobody\n", ""),
            ("a\n\n  b\tc.example.org  # d e\n#f\na", "a b c.example.org"),
            ("a, b,\u{a0}c#d", "a b c"),
            ("# old Mac\ra\rb", "a b"),
            ("10.0.0.1 fd00::1", "10.0.0.1 fd00::1"),
            ("<hosts/>", ""),
            (xml, "a b=1m 30s c=1m 30s d=never e=0s"),
        ] {
            let marked = format!("\u{feff}{text}");
            let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for variant in [text.into(), marked.into(), text.replace('\n', " \r\n").into(), utf16] {
                assert_eq!(load(&variant, List::Exclude), expected, "{}", variant.escape_ascii());
            }
        }
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        let host = |inside: &str| format!("<hosts>\n<host>\n{inside}</host></hosts>");
        let (timed, deep) = (host("<name>a</name><timeout>5</timeout>"), "<hosts>".repeat(100_000));
        for (text, expected) in [
            ("a\nb;c", "FILE:2: a host's name may hold only"),
            ("a\r\n\r\nb:8041", "FILE:3: a host's name may hold only"),
            ("b:8041", "hint: leave out the port"),
            ("<nodes/>", "FILE:1: <nodes> does not belong here"),
            (&deep, "FILE:1: <hosts> does not belong here"),
            ("<hosts>\n<host><name>a</name></host>\n", "FILE:2: the file ends before </hosts>"),
            ("<!DOCTYPE hosts [<!ENTITY a 'b'>]><hosts/>", "FILE:1: entities and DOCTYPE are not read"),
            (&host("<name>&a;</name>"), "FILE:3: entities and DOCTYPE are not read"),
            (&host("a"), "FILE:3: there is text outside <name>"),
            (&host(""), "FILE:3: this <host> has no name"),
            (&host("<name>,</name>"), "FILE:3: this <host> has no name"),
            (&host("<name>a"), "FILE:3: this is not XML"),
            (&host("<name>a</name><name>b</name>"), "FILE:3: <name> does not belong here"),
            (&host("<name>a</name>\n<timout>1</timout>"), "FILE:4: <timout> does not belong here"),
            (&host("<name>a</name>\n<timeout>1h</timeout>"), "FILE:4: <timeout> must be whole seconds"),
            (
                &timed.replace("</hosts>", "\n<host><name>a</name></host></hosts>"),
                "FILE:4: `a` is listed earlier",
            ),
        ] {
            let error = load(text, List::Exclude);
            assert!(error.contains(expected), "{text:.80}: {error}");
        }
        assert!(load(&timed, List::Include).starts_with("FILE:3: a host that is included takes no timeout"));
        assert!(load(b"a\ncaf\xe9", List::Include).starts_with("FILE:2: this is not UTF-8"));
    }
}
