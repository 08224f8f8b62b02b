# An office day from midnight, with each hour shortened to a minute. Change m to h for a real day.
services:
  WORK: {time: exponential 200ms}
phases:
  - {duration: 6m, rate: 1}             # night
  - {duration: 3m, rate: 1, to: 60}
  - {duration: 3m, rate: 60}            # morning
  - {duration: 1m, rate: 60, to: 25}    # lunch
  - {duration: 1m, rate: 25, to: 50}
  - {duration: 3m, rate: 50}            # afternoon
  - {duration: 3m, rate: 50, to: 8}
  - {duration: 4m, rate: 8, to: 1}      # evening
