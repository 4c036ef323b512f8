//! Reads S3's answer to `ListObjectsV2`.

use quick_xml::{Reader, escape::unescape, events::Event};

const ROOT: &str = "ListBucketResult";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub keys: Vec<String>,
    /// Asks for the next page, if there is one.
    pub next: Option<String>,
}

impl Page {
    /// None unless it is a whole page, since a key that is not listed is taken to be gone.
    pub fn parse(xml: &str) -> Option<Self> {
        let (mut reader, mut page, mut is_truncated) = (Reader::from_str(xml), Self::default(), false);
        loop {
            match reader.read_event().ok()? {
                Event::Start(tag) => {
                    let mut text = || Some(unescape(&reader.read_text(tag.name()).ok()?).ok()?.into_owned());
                    match tag.local_name().as_ref() {
                        "Key" => page.keys.push(text()?),
                        "IsTruncated" => is_truncated = text()? == "true",
                        "NextContinuationToken" => page.next = Some(text()?),
                        _ => {}
                    }
                }
                Event::End(tag) if tag.local_name().as_ref() == ROOT => break,
                Event::Eof => return None,
                _ => {}
            }
        }
        page.next = page.next.filter(|token| is_truncated && !token.is_empty());
        (page.next.is_some() == is_truncated).then_some(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_but_a_whole_page_is_believed() {
        let page = |truncated, token| {
            format!(
                "<{ROOT} xmlns='s3'><IsTruncated>{truncated}</IsTruncated><Contents><Key>a&amp;b</Key></Contents>\
                 <NextContinuationToken>{token}</NextContinuationToken></{ROOT}>"
            )
        };
        let found =
            |next: Option<&str>| Some(Page { keys: vec!["a&b".into()], next: next.map(str::to_owned) });
        assert_eq!(Page::parse(&page(true, "t")), found(Some("t")));
        assert_eq!(Page::parse(&page(false, "t")), found(None));
        for bad in [&page(true, ""), &page(false, "")[..100], "<html>Log in</html>", ""] {
            assert_eq!(Page::parse(bad), None, "{bad}");
        }
    }
}
