# Two twemproxy pools.
sessions:
  listen: 127.0.0.1:22121
  hash: fnv1a_64
  hash_tag: "{}"
  distribution: ketama
  redis: true
  redis_auth: example-password
  servers:
    - 127.0.0.1:7001:1 cache-a
    - 127.0.0.1:7002:2 cache-b

pages:
  listen: 127.0.0.1:22122
  hash: md5
  servers:
    - 127.0.0.1:11211:1
    - 127.0.0.1:11212:1
