//! `EXEC`: one transaction for each node, and one reply made of theirs.

use bytes::Bytes;
use ringway_reshard::Gate;

use super::keys::SharedNode;
use super::local::Local;
use super::merge::Merge;
use super::spread::Scattered;
use super::state::{State, Step};
use super::table::Kind;
use super::transaction::{self, Transaction};
use super::{Planned, ask, changes, databases, key_scan, lookup, pass_on, pubsub};
use crate::engine::failure::Applied;
use crate::engine::session::{self, Answer, Decision, Part, Question};
use crate::routing::Route;
use crate::wire::redis::error;
use crate::wire::redis::reply::{elements, is_error};
use crate::wire::redis::request::Parser;
use crate::wire::{Effect, Limits, Rope, line};

const ABORTED: &str = "-EXECABORT Transaction discarded because of previous errors.\r\n";
const SPLIT: &str = "; the transaction was split, so it is atomic on each node only, and may have been partly applied";

/// How each queued command gets its reply.
#[derive(Default)]
pub(super) struct Assembly {
    steps: Vec<Source>,
    is_watched: bool,
}

enum Source {
    /// The next reply in this part.
    Part(usize),
    /// The next reply in each of these.
    Merged(Vec<usize>, Merge),
    /// It fails by itself, as it would have at the node.
    Error(String),
    /// The proxy carries out this request, once the transaction has run.
    Local(Local, Bytes),
    /// As `Part(0)`, to a `SELECT` of this database.
    Selected(u32),
    /// The next reply in part 0 is to the proxy's own `SELECT`.
    Hidden,
}

/// The commands for each node, and their number.
#[derive(Default)]
struct Shares(Vec<(usize, Rope, u32)>);

impl State {
    pub(super) fn exec(&mut self, route: &mut Route<'_>) -> Planned {
        if let Some(Step::Executing(assembly)) = self.take_step() {
            self.unwatch();
            return Ok(self.assemble(assembly, route));
        }
        let transaction = self.transaction.as_ref().ok_or("EXEC without MULTI")?;
        let node = self.node_of(transaction, route);
        if route.view.stage.movement.is_some() && transaction.is_write {
            let node = node.as_ref().ok().copied().flatten();
            changes::note_transaction(&transaction.requests.to_bytes(), node, route);
        }
        let is_plain = !self.is_watching()
            && !self.has_failed_watch
            && !transaction.needs_assembly
            && matches!(node, Ok(Some(_)));
        if route.gate() == Gate::Hold {
            return Ok(Decision::Held);
        } else if route.has_earlier && !is_plain {
            return Ok(Decision::AfterEarlier);
        }
        let (transaction, watch) =
            (*self.transaction.take().expect("it was there"), self.watch.take());
        let has_failed_watch = std::mem::take(&mut self.has_failed_watch)
            || watch.as_ref().is_some_and(|it| it.dialect != self.dialect);
        match (node?, watch) {
            _ if transaction.is_aborted || route.is_stopped() => Ok(Decision::reply(ABORTED)),
            _ if has_failed_watch => Ok(Decision::reply(self.dialect.nil_array())),
            (None, Some(_)) => Ok(Decision::reply(self.dialect.nil_array())),
            (Some(node), None) if is_plain => {
                let part = transaction::wrap(node, transaction.requests, transaction.count);
                Ok(Decision::Scatter(vec![part], session::Merge::Redis(Merge::Same(Effect::Read))))
            }
            (node, watch) => {
                let first_database = watch.as_ref().map_or(self.database, |it| it.database);
                let (parts, steps) = self.share(transaction, node, first_database, route)?;
                self.set_step(Step::Executing(Assembly { steps, is_watched: watch.is_some() }));
                self.watch = watch;
                Ok(ask(match self.watch {
                    Some(_) => Question::Watching(parts, first_database),
                    None => Question::Shared(parts, self.dialect),
                }))
            }
        }
    }

    /// `None` if it is to be split or, after a `WATCH`, to give nil.
    fn node_of(
        &self,
        transaction: &Transaction,
        route: &mut Route<'_>,
    ) -> Result<Option<usize>, String> {
        transaction.check_one_node(route.view).map_err(|it| it.0)?;
        transaction.note_ties(self.watch.as_deref(), route);
        route.is_write = transaction.is_write;
        transaction.check_main_node(self.watch.as_deref(), route)?;
        if transaction.spans_pool || transaction.needs_assembly {
            route.join_move();
        }
        let mut node = SharedNode::default();
        for (key, effect) in &transaction.keys {
            node.add(key, *effect, route).map_err(|it| it.0)?;
        }
        match (&self.watch, &transaction.shard_channel) {
            (Some(watch), _) => {
                Ok(watch.node(route).map_err(|it| it.0)?.filter(|&watched| node.fits(watched)))
            }
            _ if node.is_crossed() => transaction.check_splittable(route.view).map(|()| None),
            (_, Some(channel)) if transaction.keys.is_empty() => {
                Ok(Some(pubsub::shard_of(channel, route)))
            }
            _ => Ok(Some(node.or_home(route))),
        }
    }

    /// Without `node`, each command goes to its own keys' nodes. The connection is in `first_database`,
    /// and is left so.
    fn share(
        &self,
        transaction: Transaction,
        node: Option<usize>,
        first_database: u32,
        route: &mut Route<'_>,
    ) -> Result<(Vec<Part>, Vec<Source>), String> {
        let (mut shares, mut steps, mut database) = (Shares::default(), Vec::new(), self.database);
        shares.0.extend(node.map(|node| (node, Rope::default(), 0)));
        let view = route.view;
        let select = |database, shares: &mut Shares| {
            shares.add(shares.0[0].0, databases::select(database, view).into())
        };
        if database != first_database {
            select(database, &mut shares);
            steps.push(Source::Hidden);
        }
        let (mut rest, mut parser) = (transaction.requests.to_bytes(), Parser::default());
        while let Ok(Some(length)) = parser.parse(&rest, Limits::USUAL) {
            let frame = rest.split_to(length);
            let command = parser.command(&frame);
            let spec = lookup::find(command).ok().flatten();
            steps.push(match (spec.map(|spec| (spec.kind, spec.effect)), node) {
                (Some((Kind::Local(Local::Select), _)), _)
                    if let Ok(named) = databases::named(command.word(1), view) =>
                {
                    database = named;
                    select(database, &mut shares);
                    Source::Selected(database)
                }
                (Some((Kind::Local(local), _)), _)
                    if !matches!(local, Local::Ping | Local::Echo | Local::Unwatch) =>
                {
                    Source::Local(local, frame.clone())
                }
                (Some((Kind::Span(span), effect)), Some(node)) => span
                    .scatter(command, effect, (self, database, true), route)
                    .map_or_else(Source::Error, |Scattered { parts, merge }| {
                        shares
                            .add_merged(parts.into_iter().map(|part| Part { node, ..part }), merge)
                    }),
                (Some((Kind::ToDatabase(_), _)), _)
                    if let Err(cause) = databases::check_destination(command, view) =>
                {
                    Source::Error(cause)
                }
                (Some((Kind::KeyScan, _)), Some(node)) if view.has_record() => {
                    let Scattered { parts, merge } = key_scan::scatter(command, node, view);
                    shares.add_merged(parts.into_iter(), merge)
                }
                (_, Some(node)) => Source::Part(shares.add(node, frame.clone().into())),
                (Some((Kind::Split(split), effect)), None) if split.check(command).is_ok() => {
                    let shared = split.share(command, effect, route).map_err(|it| it.0)?;
                    let Scattered { parts, merge } = shared.scatter(&frame, command);
                    shares.add_merged(parts.into_iter(), merge)
                }
                (_, None) => Source::Part(
                    shares
                        .add(route.peek(command.word(1)).map_err(|it| it.0)?, frame.clone().into()),
                ),
            });
            parser.reset();
        }
        if database != first_database {
            select(first_database, &mut shares);
            steps.push(Source::Hidden);
        }
        Ok((
            shares
                .0
                .into_iter()
                .map(|(node, commands, count)| transaction::wrap(node, commands, count))
                .collect(),
            steps,
        ))
    }

    fn assemble(
        &mut self,
        Assembly { steps, is_watched }: Assembly,
        route: &mut Route<'_>,
    ) -> Decision {
        let answers = std::mem::take(&mut self.answers);
        let has_run = |answer: &Answer| {
            answer.as_ref().is_ok_and(|it| it.starts_with(b"*") && !it.starts_with(b"*-"))
        };
        let may_have_run = |answer: &Answer| {
            has_run(answer) || answer.as_ref().is_err_and(|it| it.applied == Applied::Maybe)
        };
        match answers.iter().find(|answer| !has_run(answer)) {
            None => {}
            Some(Err(failure)) if is_watched && failure.is_safe_to_retry() => {
                return Decision::reply(self.dialect.nil_array());
            }
            Some(answer) if answers.len() > 1 && answers.iter().any(may_have_run) => {
                let reply = answer.clone().unwrap_or_else(|failure| {
                    error(&format!("node {:?} {}", failure.node.name, failure.cause))
                });
                return Decision::Reply(line(
                    &String::from_utf8_lossy(reply.trim_ascii_end()),
                    SPLIT,
                ));
            }
            Some(answer) => return pass_on(answer.clone()),
        }
        let replies: Vec<_> = answers.into_iter().flatten().collect();
        let mut lists: Vec<_> =
            replies.iter().map(|reply| elements(reply).into_iter().flatten()).collect();
        let mut next = |part: usize| {
            lists[part].next().map_or_else(
                || error("a node's reply to EXEC is too short"),
                |it| replies[part].slice_ref(it),
            )
        };
        let mut out = Rope::default();
        write!(out, "*{}\r\n", steps.iter().filter(|step| !matches!(step, Source::Hidden)).count());
        for step in steps {
            match step {
                Source::Part(part) => out.push(next(part)),
                Source::Merged(parts, merge) => {
                    merge.write(&parts.into_iter().map(&mut next).collect::<Vec<_>>(), &mut out)
                }
                Source::Error(cause) => out.push(error(&cause)),
                Source::Hidden => drop(next(0)),
                Source::Selected(database) => {
                    let reply = next(0);
                    self.database = if is_error(&reply) { self.database } else { database };
                    out.push(reply);
                }
                Source::Local(local, frame) => out.push(self.answer_queued(local, &frame, route)),
            }
        }
        Decision::Reply(out.to_bytes())
    }

    fn answer_queued(&mut self, local: Local, frame: &[u8], route: &mut Route<'_>) -> Bytes {
        let mut parser = Parser::default();
        parser.parse(frame, Limits::USUAL).ok();
        match self.answer(local, parser.command(frame), route) {
            Ok(Decision::Reply(reply)) => reply,
            Ok(_) => unreachable!("only what is answered at once is queued"),
            Err(cause) => error(&cause),
        }
    }
}

impl Shares {
    /// Returns the part that it is in.
    fn add(&mut self, node: usize, command: Rope) -> usize {
        let part = self.0.iter().position(|it| it.0 == node).unwrap_or_else(|| {
            self.0.push((node, Rope::default(), 0));
            self.0.len() - 1
        });
        self.0[part].1.append(command);
        self.0[part].2 += 1;
        part
    }

    fn add_merged(&mut self, parts: impl Iterator<Item = Part>, merge: Merge) -> Source {
        Source::Merged(parts.map(|part| self.add(part.node, part.request)).collect(), merge)
    }
}
