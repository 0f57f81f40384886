//! What goes wrong, and when.
//!
//! Each seed has only a few kinds of fault, each tied to one moment of the copier's work. So they
//! repeat and meet, which faults spread evenly over time and kind would seldom do.

use std::rc::Rc;

use super::copier_run::Run;
use super::executor::{MS, below, now, one_in, pick, sleep, spawn, up_to};
use super::network::Leg;
use super::pool::Pool;
use super::proxy::Proxy;
use super::servers::{Connection, KEYS, SERVERS, owner, servers_of};
use super::workloads::Role;
use ringway_reshard::Phase;

/// What the copier is about to do.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Moment {
    Claim,
    Connect,
    Kill,
    Ask,
    Scan,
    Copy,
    Listen,
    Hold,
    Commit,
    Clean,
    Finish,
    OtherSwap,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Fault {
    CrashCopier,
    FreezeCopier,
    InterruptCopier,
    CutOffCopier,
    SecondCopier,
    CrashProxy,
    FreezeProxy,
    CutOffProxy,
    Leave,
    Join,
    Overflow,
    EtcdOutage,
    Late(Leg),
    /// It fails at once, and lands late.
    DoubtfulSwap,
    Evict,
    RestartDestination,
    LoseFeed,
    WritePastTheProxies,
    /// One that blocks, watches or is subscribed.
    BreakOwnConnection,
    BreakAnyConnection,
    FailOver,
}

/// Draws a fault and its moment: half the time, the one where it is likeliest to do harm.
pub(super) fn draw(roles: &[Role]) -> (Moment, Fault) {
    use {Fault::*, Moment::*};
    let of_all = [
        (Copy, CrashCopier),
        (Connect, FreezeCopier),
        (Commit, FreezeCopier),
        (Commit, InterruptCopier),
        (Commit, CutOffCopier),
        (Claim, SecondCopier),
        (Copy, CrashProxy),
        (Hold, CrashProxy),
        (Hold, FreezeProxy),
        (Claim, CutOffProxy),
        (Commit, CutOffProxy),
        (Hold, Leave),
        (Hold, Join),
        (Hold, Overflow),
        (Commit, EtcdOutage),
        (Connect, Late(Leg::Dial)),
        (Claim, Late(Leg::Write)),
        (Hold, Late(Leg::Write)),
        (Copy, Late(Leg::Copy)),
        (Hold, Late(Leg::Reply)),
        (Ask, Late(Leg::Question)),
        (Ask, Late(Leg::Report)),
        (Commit, Late(Leg::Swap)),
        (Commit, Late(Leg::Verdict)),
        (Hold, Late(Leg::Watch)),
        (Commit, DoubtfulSwap),
        (Hold, Evict),
        (Hold, RestartDestination),
        (Listen, LoseFeed),
        (Hold, WritePastTheProxies),
    ];
    let (worst, fault) = match !roles.is_empty() && one_in(2) {
        true => pick(aimed_at(pick(roles))),
        false => pick(&of_all),
    };
    let moments = [Claim, Connect, Kill, Ask, Scan, Copy, Listen, Hold, Commit, Clean, OtherSwap];
    (if one_in(2) { worst } else { pick(&moments) }, fault)
}

pub(super) fn draw_failover() -> (Moment, Fault) {
    use Moment::*;
    (
        pick(&[
            Claim, Connect, Kill, Ask, Scan, Copy, Listen, Hold, Commit, Clean, Finish, OtherSwap,
        ]),
        Fault::FailOver,
    )
}

/// Those that bear most on a kind of client.
fn aimed_at(role: Role) -> &'static [(Moment, Fault)] {
    use {Fault::*, Moment::*};
    match role {
        Role::Producer | Role::Worker | Role::StreamWriter | Role::StreamReader => &[
            (Hold, BreakOwnConnection),
            (Hold, BreakAnyConnection),
            (Hold, Late(Leg::Block)),
            (Claim, Late(Leg::Unblock)),
            (Hold, Late(Leg::Unblock)),
            (Hold, Late(Leg::Push)),
        ],
        Role::Watcher => &[(Copy, BreakOwnConnection), (Commit, Late(Leg::Watch))],
        Role::Publisher | Role::Subscriber => &[
            (Copy, BreakOwnConnection),
            (Commit, BreakOwnConnection),
            (Hold, BreakAnyConnection),
            (Claim, Late(Leg::Subscribe)),
            (Hold, Late(Leg::Publish)),
            (Hold, Late(Leg::Push)),
            (Commit, Late(Leg::Watch)),
        ],
    }
}

impl Pool {
    pub(super) fn strike(self: &Rc<Self>, moment: Moment, run: &Rc<Run>) {
        for &(_, fault) in self.setup.faults.iter().filter(|it| it.0 == moment) {
            if self.faults_left.get() == 0 || one_in(2) {
                continue;
            }
            self.faults_left.update(|count| count - 1);
            let (pool, run) = (Rc::clone(self), Rc::clone(run));
            if one_in(4) {
                spawn(None, async move {
                    sleep(up_to(3 * MS)).await;
                    pool.inflict(fault, &run);
                });
            } else {
                pool.inflict(fault, &run);
            }
        }
    }

    /// Does nothing where the fault cannot happen, or where no protocol could survive it.
    fn inflict(self: &Rc<Self>, fault: Fault, run: &Run) -> Option<()> {
        trace!("FAULT: {fault:?}, in the time of {}", run.process.name);
        let (kind, record) = (self.setup.kind, self.registry.borrow().record.clone());
        let end = || now() + self.network.trouble();
        let victim = || self.any_proxy().inspect(|it| trace!("it strikes {}", it.listing.id));
        // Once requests are held, the last look at the servers may be past.
        let is_copying = record.phase == Phase::Copying;
        match fault {
            Fault::CrashCopier => run.process.is_gone.set(true),
            Fault::FreezeCopier => run.process.frozen_until.set(end()),
            Fault::InterruptCopier => run.is_interrupted.set(true),
            Fault::CutOffCopier => run.process.cut_off_until.set(end()),
            Fault::SecondCopier => drop(Run::start(self, self.setup.may_abort && one_in(2))),
            Fault::CrashProxy => self.crash(victim()?),
            Fault::FreezeProxy => victim()?.process.frozen_until.set(end()),
            Fault::CutOffProxy => victim()?.process.cut_off_until.set(end()),
            Fault::Leave if !kind.is_lone => victim()?.spawn(async |proxy| {
                proxy.leave().await.ok();
                proxy.pool.replace(proxy);
            }),
            Fault::Join if !kind.is_lone => self.start_proxy(None),
            Fault::Overflow => crate::lock(&victim()?.journal).overflow(),
            Fault::EtcdOutage => {
                let end = end();
                run.process.cut_off_until.set(end);
                self.proxies.borrow().values().for_each(|it| it.process.cut_off_until.set(end));
            }
            Fault::Late(leg) => {
                self.network.delay_next(leg);
                match leg {
                    Leg::Write => victim()?.submit(up_to(MS), self.any_key(), true),
                    Leg::Publish => self.start_client(Role::Publisher),
                    _ => {}
                }
            }
            Fault::DoubtfulSwap => {
                [Leg::Swap, Leg::Verdict].into_iter().for_each(|leg| self.network.delay_next(leg));
            }
            Fault::Evict if is_copying => {
                let key = below(KEYS);
                let place = owner(&record.layout.moving.as_ref()?.topology, key);
                let mut server = self.servers[place].borrow_mut();
                if place != owner(record.serving(), key) && server.values[key].take().is_some() {
                    server.evictions += 1;
                }
            }
            Fault::RestartDestination if is_copying => {
                let owns_nothing = |&it: &usize| servers_of(record.serving()).all(|old| old != it);
                for place in (0..SERVERS).filter(owns_nothing) {
                    self.servers[place].take().kill(|_| true);
                }
            }
            Fault::LoseFeed if kind.is_redis => run.has_lost_feed.set(true),
            Fault::WritePastTheProxies if kind.is_redis && is_copying => {
                let key = self.any_key();
                self.write_past_the_proxies(if self.setup.is_written_by_member(key) {
                    0
                } else {
                    key
                });
            }
            Fault::BreakOwnConnection => {
                self.break_connection(|it| it.session.borrow().is_borrowed())
            }
            Fault::BreakAnyConnection => self.break_connection(|_| true),
            Fault::FailOver => self.fail_over(below(SERVERS)),
            _ => {}
        }
        Some(())
    }

    fn break_connection(&self, may_break: impl Fn(&Connection) -> bool) {
        let all = self.servers.iter().flat_map(|server| server.borrow().connections.clone());
        let candidates: Vec<_> = all.filter(|it| it.is_open.get() && may_break(it)).collect();
        if !candidates.is_empty() {
            let victim = pick(&candidates);
            trace!("it strikes #{} of {}", victim.id, victim.sender.name);
            self.servers[victim.server].borrow_mut().disconnect(victim.id);
        }
    }

    /// It often leaves a write on its way.
    fn crash(self: &Rc<Self>, proxy: Rc<Proxy>) {
        let pool = Rc::clone(self);
        spawn(None, async move {
            if one_in(2) {
                pool.network.delay_next(Leg::Write);
                proxy.submit(MS / 100, pool.any_key(), true);
                sleep(MS / 50).await;
            }
            pool.replace(&proxy);
        });
    }

    /// Ends a proxy's process, and starts another in a while.
    fn replace(self: &Rc<Self>, proxy: &Rc<Proxy>) {
        if proxy.process.is_gone.replace(true) {
            return;
        }
        trace!("{} is gone", proxy.listing.id);
        let (pool, proxy, kind) = (Rc::clone(self), Rc::clone(proxy), self.setup.kind);
        spawn(None, async move {
            sleep(pool.network.trouble()).await;
            // Taking its address forgets it, so on memcached that needs the same care.
            while !kind.is_redis && !proxy.process.is_harmless() {
                sleep(100 * MS).await;
            }
            pool.start_proxy(Some(&proxy.listing).filter(|_| kind.is_lone || !one_in(4)));
        });
    }
}
