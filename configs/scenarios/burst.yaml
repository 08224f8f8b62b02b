# 15 minutes at 5 requests/s, but 60/s for the first minute of every five.
services:
  WORK: {time: exponential 200ms}
phases:
  - {duration: 1m, rate: 60}
  - {duration: 4m, rate: 5}
repeat: 3
