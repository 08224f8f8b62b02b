# 15 minutes at 30 requests/s. The mean is 200 ms, but half take under 65 ms, and one in 100 over 2 s.
services:
  WORK: {time: lognormal 200ms 1.5}
phases:
  - {duration: 15m, rate: 30}
