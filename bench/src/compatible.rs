//! Compatible schemes beside other code that computes the same owners.

use std::ffi::{CString, c_char, c_int, c_void};
use std::hint::black_box;

use ringway::{Scheme, Topology};

use crate::measure::{header, interleaved, row, speedup};
use crate::workload::{Keys, addresses, pingora, place, topology};

const NODES: usize = 100;
const KEYS_A_CALL: usize = 1024;

pub fn locate() {
    let keys = Keys::new(1 << 20);
    header(&["At 100 nodes", "Ringway", "Peer", "Its time", "Speed-up"]);
    let report = |what: &str, ours: f64, peer: &str, theirs: f64| {
        row(&[&what, &keys.ns(ours), &peer, &keys.ns(theirs), &speedup(ours, theirs)]);
    };

    let (nginx, continuum) =
        (place(&topology(Topology::builder().scheme(Scheme::NGINX), NODES)), pingora(NODES));
    let agrees =
        |key: &[u8]| nginx.locate(key).unwrap().name() == continuum.node(key).unwrap().to_string();
    assert!(keys.iter().all(agrees));
    let [ours, peer] = interleaved([&mut || keys.each(|key| nginx.locate(key)), &mut || {
        keys.each(|key| continuum.node(key))
    }]);
    report("`nginx`", ours, "pingora-ketama", peer);

    let builder =
        Topology::builder().scheme(Scheme::LIBMEMCACHED).option("distribution", "ketama_weighted");
    let (ketama, library) = (place(&topology(builder, NODES)), Libmemcached::ketama_weighted());
    assert!(
        keys.iter()
            .all(|key| ketama.locate(key) == ketama.topology().nodes().get(library.owner(key)))
    );
    let slices: Vec<_> = keys.iter().collect();
    let [one, many, peer] = interleaved([
        &mut || keys.each(|key| ketama.locate(key)),
        &mut || {
            slices.chunks(KEYS_A_CALL).for_each(|keys| drop(black_box(ketama.locate_many(keys))))
        },
        &mut || keys.each(|key| library.owner(key)),
    ]);
    report("MD5 ketama, `locate`", one, "libmemcached", peer);
    report("MD5 ketama, `locate_many`", many, "libmemcached", peer);
}

/// The system's library, loaded at run time so that only this benchmark needs it.
struct Libmemcached {
    client: *mut c_void,
    generate_hash: unsafe extern "C" fn(*const c_void, *const u8, usize) -> u32,
    _library: libloading::Library,
}

#[expect(unsafe_code, reason = "calls into C")]
impl Libmemcached {
    fn ketama_weighted() -> Self {
        const BEHAVIOR_KETAMA_WEIGHTED: c_int = 16;
        type Create = unsafe extern "C" fn(*mut c_void) -> *mut c_void;
        type SetBehavior = unsafe extern "C" fn(*mut c_void, c_int, u64) -> c_int;
        type AddServer = unsafe extern "C" fn(*mut c_void, *const c_char, u16) -> c_int;
        // SAFETY: these are the signatures of libmemcached 1.x. Adding a server connects to nothing.
        unsafe {
            let library = libloading::Library::new("libmemcached.so.11").unwrap();
            let client = library.get::<Create>("memcached_create").unwrap()(std::ptr::null_mut());
            let set_behavior = library.get::<SetBehavior>("memcached_behavior_set").unwrap();
            assert_eq!(set_behavior(client, BEHAVIOR_KETAMA_WEIGHTED, 1), 0);
            let add_server = library.get::<AddServer>("memcached_server_add").unwrap();
            for address in addresses(NODES) {
                let host = CString::new(address.ip().to_string()).unwrap();
                assert_eq!(add_server(client, host.as_ptr(), address.port()), 0);
            }
            Self {
                client,
                generate_hash: *library.get("memcached_generate_hash").unwrap(),
                _library: library,
            }
        }
    }

    fn owner(&self, key: &[u8]) -> usize {
        // SAFETY: the client is never freed, and the library stays loaded.
        unsafe { (self.generate_hash)(self.client, key.as_ptr(), key.len()) as usize }
    }
}
