module oarlock.dev/bench/tally

go 1.26.0
