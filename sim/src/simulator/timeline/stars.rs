//! The stars' lanes: the epochs that each believes it holds, its commits, and its log.

use std::collections::BTreeMap;

use super::{Entry, Item, Kind, epoch_topic, slot_topics};

pub fn lane(star: usize) -> String {
    format!("star-{star}")
}

pub fn items(entries: &[Entry]) -> Vec<Item> {
    let mut items = epochs(entries);
    for entry in entries.iter().filter(|entry| !matches!(entry.target, "store" | "op")) {
        let (Some(lane), Some(process)) = (entry.star(), &entry.process) else { continue };
        let (chain, epoch, slot) = (entry.text("chain"), entry.text("epoch"), entry.text("slot"));
        let (kind, label) = match entry.target {
            "epoch" if !slot.is_empty() => (Kind::Commit, format!("{} {slot}", entry.message)),
            _ if entry.level <= tracing::Level::WARN => (Kind::Warning, entry.message.clone()),
            _ => (Kind::Note, entry.message.clone()),
        };
        let detail = format!("{process} {}: {entry}", entry.target);
        items.push_mut(Item::at(entry.at, lane, kind, label, detail)).topics = match (epoch, slot) {
            ("", _) => Vec::new(),
            (_, "") => vec![epoch_topic(chain, epoch)],
            _ => slot_topics(chain, epoch, slot),
        };
    }
    items
}

/// A star holds a chain from when it opens an epoch until it ends it, stands down or stops.
fn epochs(entries: &[Entry]) -> Vec<Item> {
    let (mut items, mut held) = (Vec::new(), BTreeMap::<(String, &str), Item>::new());
    for entry in entries {
        let (chain, message) = (entry.text("chain"), entry.message.as_str());
        let topic = || epoch_topic(chain, entry.text("epoch"));
        let star = match (entry.star(), entry.number("stopped")) {
            (_, Some(stopped)) => lane(stopped),
            (Some(star), _) if !chain.is_empty() => star.into(),
            _ => continue,
        };
        let lets_go = matches!(message, "opened" | "released")
            || message.starts_with("standing down")
            || message == "ended";
        let is_over = |(holder, of): &(String, &str), _: &mut Item| {
            *holder == star && (chain.is_empty() || *of == chain && lets_go)
        };
        for (_, item) in held.extract_if(.., is_over) {
            items.push_mut(item).until(entry.at);
        }
        if message == "ended" {
            let (topic, end) = (topic(), entry.text("end"));
            for item in held.values_mut().filter(|item| item.topics.contains(&topic)) {
                let detail = format!(
                    "{star} has ended {topic} at slot {end}, and this star has yet to notice"
                );
                let deposed = Item::at(
                    entry.at,
                    &item.lane,
                    Kind::Deposed,
                    format!("deposed from {topic}"),
                    detail,
                );
                let deposed = Item { topics: item.topics.clone(), ..deposed };
                items.push_mut(std::mem::replace(item, deposed)).until(entry.at);
            }
        } else if message == "opened" {
            let (label, detail) = (
                format!("{} ({})", topic(), entry.text("class")),
                format!("{star} holds {}", topic()),
            );
            let item = Item {
                topics: vec![topic()],
                ..Item::at(entry.at, &star, Kind::Epoch, label, detail)
            };
            held.insert((star, chain), item);
        }
    }
    let end = entries.last().map(|entry| entry.at).unwrap_or_default();
    held.into_values().for_each(|item| items.push_mut(item).until(end));
    items
}
