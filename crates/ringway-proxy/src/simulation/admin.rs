//! The copier's questions to the proxies' admin ports.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::executor::{Call, Process, SECOND};
use super::network::{FOR_EVER, Leg};
use super::pool::Pool;
use ringway_reshard::{Error, Listing, Report, Request, Result};

/// As in the driver: how many proxies are asked at once, and for how long.
const ASKING_THREADS: usize = 64;
const REPORT_TIME: Duration = SECOND.saturating_mul(3);

pub(super) async fn ask_all(
    pool: &Rc<Pool>,
    copier: &Rc<Process>,
    members: &[(&Listing, Request)],
) -> Vec<Result<Report>> {
    let questions = members.iter().map(|(member, request)| ((*member).clone(), request.clone()));
    let questions = Rc::new(RefCell::new(Vec::from_iter(questions).into_iter().enumerate()));
    let thread = |_| {
        let (pool, questions) = (Rc::clone(pool), Rc::clone(&questions));
        Call::start(Some(copier), async move {
            let (next, mut reports) = (|| questions.borrow_mut().next(), Vec::new());
            while let Some((place, (member, request))) = next() {
                reports.extend(ask_one(&pool, &member, request).await.map(|it| (place, it)));
            }
            reports
        })
    };
    let mut answers = vec![Err(Error::Unreachable("does not answer".into())); members.len()];
    for thread in (0..members.len().min(ASKING_THREADS)).map(thread).collect::<Vec<_>>() {
        for (place, report) in thread.within(FOR_EVER).await.into_iter().flatten() {
            answers[place] = Ok(report);
        }
    }
    answers
}

async fn ask_one(pool: &Rc<Pool>, member: &Listing, request: Request) -> Option<Report> {
    let proxy = pool.proxies.borrow().get(&member.id).cloned()?;
    let process = Some(Rc::clone(&proxy.process)).filter(|it| !it.is_gone.get())?;
    let call = Call::start(Some(&process), async move {
        proxy.pool.network.travel(Leg::Question).await;
        let report = proxy.answer(&request).await;
        proxy.pool.network.travel(Leg::Report).await;
        report
    });
    call.within(if member.is_live { REPORT_TIME } else { REPORT_TIME / 10 }).await
}
