use super::uses_only_declared_keys;

const SAFE: &[&str] = &[
    "return 1",
    "return redis.call('time')",
    "return redis.call('incr',KEYS[1])",
    "return server.pcall(\"GET\", KEYS[1])",
    "if redis.call('get', KEYS[1]) == ARGV[1] then return redis.call('del', KEYS[1]) else return 0 end",
    "local key = KEYS[1] local n = redis.call('incrby', key, ARGV[1]) redis.call('expire', key, 2 * n) return n",
    "local ttl, a, b = tonumber(ARGV[1]), KEYS[1], KEYS[2]\nlocal c = b; redis.call('rename', a, c)",
    "for i, key in ipairs(KEYS) do redis.call('set', key, ARGV[i] .. ':x', 'EX', 5) end",
    "for i = 1, #KEYS do redis.call('del', KEYS[i + 0]) end return KEYS",
    "return redis.call('mget', unpack(KEYS))",
    "return redis.call('hset', KEYS[1], unpack(ARGV, 2))",
    "local call = redis.call\nreturn {key = call('llen', KEYS[1]), call('xinfo', 'groups', KEYS[2])}",
    "redis.call('zunionstore', KEYS[1], 2, KEYS[2], KEYS[3], 'weights', ARGV[1], ARGV[2])",
    "redis.call('xread', 'count', ARGV[1], 'streams', KEYS[1], ARGV[2])",
    "redis.call('set', KEYS[1], redis.call('get', KEYS[2])) redis.call('publish', KEYS[1] .. ':c', 1)",
    "-- redis.call('get', 'x')\n--[==[ redis.call('get', 'y')\n]] ]==] return \"redis.call('get', \\\"é)\\\\\" .. [[']]",
    "#!lua flags=no-writes\nredis.log(redis.LOG_DEBUG, 'x') return redis.status_reply(redis.sha1hex(KEYS[1]))",
    "#!lua name=l\nredis.register_function('f', function(k) return redis.call('incr', k[1]) end)",
    "#!lua name=l\nlocal function f(keys, args) local h = keys[1] return redis.call('hget', h, args[1]) end\n\
     redis.register_function{function_name = 'f', callback = f}",
];

const UNSAFE: &[&str] = &[
    "return redis.call('incr',KEYS[1]..':n')",
    "return redis.call('get', 'x')",
    "local r = server return r.call('get', 'x')",
    "return server['call']('get', 'x')",
    "return redis.call('get', ARGV[1])",
    "return redis.call('get', KEYS[1] or 'x')",
    "return redis.call('get', KEYS[1]:upper())",
    "return redis.call('get', KEYS[1] .. KEYS[2])",
    "return redis.call(ARGV[1], KEYS[1])",
    "return redis.call(unpack(ARGV))",
    "return redis.call('rename', KEYS[1], ARGV[1])",
    "return redis.call('del', KEYS[1], unpack(ARGV))",
    "return redis.call('mset', KEYS[1], unpack(ARGV))",
    "return redis.call('del', unpack(redis.call('smembers', KEYS[1])))",
    "return redis.call('set', KEYS[1], redis.call('get', 'x'))",
    "return redis.call('keys', '*')",
    "return redis.call('sort', KEYS[1], 'by', 'w_*')",
    "return redis.call('zunionstore', KEYS[1], #ARGV, unpack(ARGV))",
    "return redis.call('lmpop', #ARGV, ARGV[1], 'left')",
    "return redis.call('some.module', KEYS[1])",
    "local key = KEYS[1]\n  .. ':n' return redis.call('get', key)",
    "local key = KEYS[1] if ARGV[1] then key = key .. 'x' end return redis.call('get', key)",
    "local key = KEYS[1] local n\nn, key = string.find(ARGV[1], 'x') return redis.call('get', key)",
    "local key = KEYS[1] local t = {function() key = 'x' end} t[1]() return redis.call('get', key)",
    "local key = KEYS[1] for _, key in ipairs(ARGV) do redis.call('get', key) end",
    "local key = KEYS[1] for key in string.gmatch(ARGV[1], '%a+') do redis.call('get', key) end",
    "for key in pairs(KEYS) do redis.call('get', key) end",
    "local key = KEYS[1] local function f(key) redis.call('get', key) end f('x')",
    "KEYS[2] = KEYS[1] .. 'x' return redis.call('get', KEYS[2])",
    "table.insert(KEYS, 'x') return redis.call('del', unpack(KEYS))",
    "local all = KEYS all[1] = 'x' return redis.call('get', KEYS[1])",
    "local KEYS = ARGV return redis.call('get', KEYS[1])",
    "local call = redis.call return call('get', 'x')",
    "local call = redis.call return pcall(call, 'get', 'x')",
    "local call = redis.call call = call or print return call('get', 'x')",
    "return pcall(redis.call, 'get', 'x')",
    "local r = redis return r.call('get', 'x')",
    "return redis['call']('get', 'x')",
    "return _G.redis.call('get', 'x')",
    "return loadstring(ARGV[1])()",
    "#!lua name=l\nredis.register_function('f', function(keys, args) redis.call('get', args[1]) end)",
    "#!lua name=l\nlocal function f(keys) redis.call('get', keys[1]) end\n\
     redis.register_function('f', f) redis.register_function('g', function() f({'x'}) end)",
    "return redis.call('get', KEYS[1]",
];

#[test]
fn a_script_is_safe_only_if_every_key_is_plainly_a_declared_one() {
    for (scripts, is_safe) in [(SAFE, true), (UNSAFE, false)] {
        for script in scripts {
            assert_eq!(uses_only_declared_keys(script.as_bytes()), is_safe, "{script}");
        }
    }
}

#[test]
fn a_made_up_key_shows_whatever_comes_before_it() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut piece = || {
            let script = rng.choice([SAFE, UNSAFE].concat()).unwrap().as_bytes();
            let start = rng.usize(..script.len());
            &script[start..rng.usize(start..=script.len())]
        };
        let junk = [piece(), piece(), b"\n;redis.call('get', 'x')"].concat();
        assert!(!uses_only_declared_keys(&junk), "{}", junk.escape_ascii());
    }
}
