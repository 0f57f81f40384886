//! An HTTP load balancer that sends each path to the same backend, unless that is down or too busy.
//!
//! `cargo run --example load_balancer` tries it on backends of its own. With `-- LISTEN BACKEND...` it
//! serves yours. It chooses by a connection's first request, and takes a thread for each.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use arc_swap::ArcSwap;
use ringway::{BoundedLoads, Node, NodeMap, Placement, Topology};

const CHECK_EVERY: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(30);

/// Replaced whole when a backend goes down or comes back.
struct Backends {
    addresses: NodeMap<SocketAddr>,
    loads: BoundedLoads,
}

fn start(
    listener: TcpListener,
    addresses: &[SocketAddr],
) -> Result<Arc<ArcSwap<Backends>>, Box<dyn Error>> {
    let nodes = addresses.iter().map(|address| Node::unnamed(address.to_string()));
    let placement = Placement::new(&Topology::builder().nodes(nodes).build()?)?;
    let loads = BoundedLoads::new(placement.clone(), 1.25)?;
    let backends = Arc::new(ArcSwap::from_pointee(Backends {
        addresses: NodeMap::new(placement, address_of),
        loads,
    }));
    let (checked, served) = (Arc::clone(&backends), Arc::clone(&backends));
    thread::spawn(move || {
        while check_health(&checked).is_ok() {
            thread::sleep(CHECK_EVERY);
        }
    });
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let backends = served.load_full();
            thread::spawn(move || forward(&client, &backends));
        }
    });
    Ok(backends)
}

fn address_of(node: &Node) -> SocketAddr {
    node.name().parse().expect("each is named by its address")
}

/// Drains the backends that refuse connections. Only their paths move, and requests under way still count.
fn check_health(current: &ArcSwap<Backends>) -> Result<(), ringway::Error> {
    let backends = current.load();
    let mut topology = backends.loads.placement().topology().clone();
    for (node, address) in backends.addresses.iter() {
        let is_up = TcpStream::connect_timeout(address, CHECK_EVERY).is_ok();
        topology.set_weight(node.name(), is_up.into())?;
    }
    if topology != *backends.loads.placement().topology() {
        let (placement, mut addresses) = (Placement::new(&topology)?, backends.addresses.clone());
        addresses.update(placement.clone(), address_of);
        current
            .store(Backends { addresses, loads: backends.loads.with_placement(placement) }.into());
    }
    Ok(())
}

fn forward(mut client: &TcpStream, backends: &Backends) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    let (mut request, mut line) = (BufReader::new(client), String::new());
    request.by_ref().take(8192).read_line(&mut line)?;
    let load = backends.loads.acquire(line.split(' ').nth(1).unwrap_or_default());
    let address = load.as_ref().map(|load| backends.addresses.values()[load.index()]);
    let Some(Ok(backend)) = address.map(TcpStream::connect) else {
        return client.write_all(b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n");
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            io::copy(&mut line.as_bytes().chain(request), &mut &backend)?;
            backend.shutdown(Shutdown::Write)
        });
        let answered = io::copy(&mut &backend, &mut client);
        drop(load);
        answered.and(client.shutdown(Shutdown::Both))
    })
}

/// Answers each request with its own port, after a while, until it is asked for `/quit`.
fn demo_backend() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = head.take_while(|line| !line.is_empty()).collect();
            let pause = Duration::from_secs(head.contains("/slow").into());
            thread::spawn(move || {
                thread::sleep(pause);
                write!(stream, "HTTP/1.0 200 OK\r\n\r\n{address}")
            });
            if head.contains("/quit") {
                return;
            }
        }
    });
    Ok(address)
}

fn get(server: SocketAddr, path: &str) -> io::Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(server)?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut response)?;
    Ok(response.split("\r\n\r\n").nth(1).unwrap_or_default().to_owned())
}

fn demo() -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let front = listener.local_addr()?;
    let backends = start(listener, &[demo_backend()?, demo_backend()?, demo_backend()?])?;
    let owner = get(front, "/users/42")?;
    assert_eq!(get(front, "/users/42")?, owner);
    println!("/users/42 goes to {owner}.");

    let crowd: Vec<_> = (0..12).map(|_| thread::spawn(move || get(front, "/slow"))).collect();
    let mut served: Vec<_> =
        crowd.into_iter().flat_map(|it| it.join()).collect::<Result<_, _>>()?;
    served.sort();
    let counts: Vec<_> = served.chunk_by(PartialEq::eq).map(<[_]>::len).collect();
    assert!(counts.len() > 1);
    println!("Twelve requests at once for one path are shared out as {counts:?}.");

    get(owner.parse()?, "/quit")?;
    let is_drained = || {
        backends
            .load()
            .loads
            .placement()
            .topology()
            .node(&owner)
            .is_some_and(|it| it.weight() == 0.0)
    };
    assert!((0..300).inspect(|_| thread::sleep(CHECK_EVERY)).any(|_| is_drained()));
    let successor = get(front, "/users/42")?;
    assert!(successor != owner && !successor.is_empty());
    println!("With {owner} down, /users/42 goes to {successor}.");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let addresses: Vec<SocketAddr> =
        std::env::args().skip(1).map(|it| it.parse()).collect::<Result<_, _>>()?;
    let Some((listen, backends)) = addresses.split_first() else { return demo() };
    start(TcpListener::bind(listen)?, backends)?;
    loop {
        thread::park();
    }
}

#[test]
fn paths_keep_their_backend_until_it_is_busy_or_down() {
    demo().unwrap();
}
