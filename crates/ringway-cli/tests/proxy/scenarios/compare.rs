//! Takes out of replies the order that no server promises.

use crate::frame::Frame;

/// Redis lists what it unsubscribes from in the order of a hash table. The counts stay in place.
fn sort_unsubscriptions(frames: &mut [Frame]) {
    let is_one_list = |one: &Frame, next: &Frame| {
        one.first_word().ends_with("unsubscribe") && one.first_word() == next.first_word()
    };
    for list in frames.chunk_by_mut(is_one_list).filter(|list| list.len() > 1) {
        let mut names: Vec<_> = list.iter().map(|frame| frame.items[1].clone()).collect();
        names.sort();
        list.iter_mut().zip(names).for_each(|(frame, name)| frame.items[1] = name);
    }
}

/// Messages may pass replies, but never the end of a subscription. Those of one node keep their
/// order. With more nodes, that is known only of one channel, or of one key's events.
pub fn canonical_stream(mut frames: Vec<Frame>, is_one_node: bool) -> Vec<Frame> {
    sort_unsubscriptions(&mut frames);
    let source = |frame: &Frame| match &frame.items[..] {
        _ if !frame.is_message() => None,
        _ if is_one_node => Some(Vec::new()),
        [.., channel, _] if channel.text.starts_with("__keyevent@") => Some(frame.items.clone()),
        items => Some(items[..items.len() - 1].to_vec()),
    };
    for run in frames.split_mut(|frame| frame.first_word().ends_with("unsubscribe")) {
        run.sort_by_key(source);
    }
    frames
}
