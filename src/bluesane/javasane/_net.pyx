"""JavaSANE's float32 network, and the domains that evaluate it. Every operation rounds as Java's does."""

include "_exact/network.pxi"
include "_exact/domains.pxi"
include "_exact/poles.pxi"
include "_exact/plugin.pxi"
