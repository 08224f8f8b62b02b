# 15 minutes at 30 requests/s.
services:
  WORK: {time: exponential 200ms}
phases:
  - {duration: 15m, rate: 30}
