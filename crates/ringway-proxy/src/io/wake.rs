//! Tells a worker which of its connections are ready, so that it polls only those.

use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use crate::lock;

#[derive(Clone, Copy)]
pub(super) enum Token {
    Client(usize),
    Node(usize),
}

#[derive(Clone, Default)]
pub(super) struct Wakeups(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    tokens: Vec<Token>,
    worker: Option<Waker>,
}

struct TokenWaker(Token, Wakeups);

impl Wakeups {
    pub(super) fn waker(&self, token: Token) -> Waker {
        Arc::new(TokenWaker(token, self.clone())).into()
    }

    /// Swaps the woken tokens into `empty`. The next one wakes `worker`.
    pub(super) fn take(&self, empty: &mut Vec<Token>, worker: &Waker) {
        let mut state = lock(&self.0);
        std::mem::swap(&mut state.tokens, empty);
        state.worker = Some(worker.clone());
    }
}

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        let mut state = lock(&self.1.0);
        state.tokens.push(self.0);
        if let Some(worker) = state.worker.take() {
            drop(state);
            worker.wake();
        }
    }
}
