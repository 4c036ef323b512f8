//! Puts variables in an order in which each comes after those that its value uses.

use std::collections::{BTreeMap, BTreeSet};

/// Of those in a cycle, the one that is met first comes last.
pub fn in_order(variables: &BTreeMap<String, String>) -> Vec<(&str, &str)> {
    let (mut ordered, mut met) = (Vec::new(), BTreeSet::new());
    // No recursion, since a chain may be as long as a user likes. A value is there once its uses have been pushed.
    let mut stack = Vec::from_iter(variables.keys().rev().map(|name| (name.as_str(), None)));
    while let Some((name, value)) = stack.pop() {
        if let Some(value) = value {
            ordered.push((name, value));
        } else if let Some(value) = variables.get(name).filter(|_| met.insert(name)) {
            stack.push((name, Some(value.as_str())));
            stack.extend(used_in(value).map(|used| (used, None)));
        }
    }
    ordered
}

/// The name of a variable that `text` starts with.
pub fn name_at(text: &str) -> Option<&str> {
    let length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    Some(&text[..length]).filter(|name| name.starts_with(|c: char| !c.is_ascii_digit()))
}

fn used_in(value: &str) -> impl Iterator<Item = &str> {
    let is_escaped = |at: usize| value[..at].bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1;
    let dollars = value.match_indices('$').map(|(at, _)| at).filter(move |&at| !is_escaped(at));
    dollars.filter_map(|at| {
        let after = &value[at + 1..];
        name_at(after.strip_prefix("{#").or(after.strip_prefix('{')).unwrap_or(after))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_follows_those_that_it_uses() {
        for (variables, expected) in [
            (&[("A", "1"), ("B", "2")][..], "AB"),
            (&[("A", "$B/x"), ("B", "${C:-x}"), ("C", "${#D}"), ("D", "")], "DCBA"),
            (&[("A", "$A:$B$C"), ("B", "$C"), ("C", "$UNSET")], "CBA"),
            (&[("A", r"\$B $BB $1B"), ("B", "")], "AB"),
            (&[("A", r"\\$B"), ("B", "")], "BA"),
            (&[("A", "$B"), ("B", "$A")], "BA"),
        ] {
            let variables = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
            assert_eq!(
                String::from_iter(in_order(&variables).iter().map(|it| it.0)),
                expected,
                "{variables:?}"
            );
        }
    }
}
