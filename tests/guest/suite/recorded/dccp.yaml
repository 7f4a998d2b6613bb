---
system-info:
      stress-ng-version: 0.15.06
      run-by: unknown
      date-yyyy-mm-dd: 2026:12:25
      time-hh-mm-ss: 06:24:19
      epoch-secs: 1798179859
      hostname: (none)
      sysname: Linux
      nodename: (none)
      release: 6.1.176
      version: '#1 SMP Fri Dec 25 06:13:25 UTC 2026'
      machine: x86_64
      compiler: 'gcc 12.2.0'
      uptime: 4
      totalram: 513536000
      freeram: 490569728
      sharedram: 2293760
      bufferram: 172032
      totalswap: 0
      freeswap: 0
      pagesize: 4096
      cpus: 1
      cpus-online: 1
      ticks-per-second: 100

metrics:
...
