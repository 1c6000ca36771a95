//! The conformance kit, on every backend.

mod rigs;

use lock_testkit::{MemoryRig, conformance};

use self::rigs::*;

conformance!(memory, MemoryRig, in_process);

conformance!(tcp_redis, On<Tcp, RedisRs>);
conformance!(tcp_fred, On<Tcp, Fred>);
conformance!(tls_redis, On<MutualTls, RedisRs>);
conformance!(tls_fred, On<MutualTls, Fred>);
conformance!(unix_redis, On<UnixSocket, RedisRs>);
conformance!(unix_fred, On<UnixSocket, Fred>);
conformance!(sentinel_redis, On<Sentinels, RedisRs>);
conformance!(sentinel_fred, On<Sentinels, Fred>);
conformance!(cluster_redis, On<ThreePrimaries, RedisRs>);
conformance!(cluster_fred, On<ThreePrimaries, Fred>);

conformance!(redlock_memory, MemoryQuorum, in_process);
conformance!(redlock_3_of_3_redis, On<Nodes<3, 0>, RedisRs>);
conformance!(redlock_3_of_3_fred, On<Nodes<3, 0>, Fred>);
conformance!(redlock_5_of_5_redis, On<Nodes<5, 0>, RedisRs>);
conformance!(redlock_5_of_5_fred, On<Nodes<5, 0>, Fred>);
conformance!(redlock_2_of_3_redis, On<Nodes<3, 1>, RedisRs>);
conformance!(redlock_2_of_3_fred, On<Nodes<3, 1>, Fred>);
conformance!(redlock_3_of_5_redis, On<Nodes<5, 2>, RedisRs>);
conformance!(redlock_3_of_5_fred, On<Nodes<5, 2>, Fred>);
