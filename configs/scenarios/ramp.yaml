# From 1 request/s up to 80/s in ten minutes, and back in five.
services:
  WORK: {time: exponential 200ms}
phases:
  - {duration: 10m, rate: 1, to: 80}
  - {duration: 5m, rate: 80, to: 1}
