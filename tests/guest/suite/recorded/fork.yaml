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
      freeram: 490766336
      sharedram: 2293760
      bufferram: 172032
      totalswap: 0
      freeswap: 0
      pagesize: 4096
      cpus: 1
      cpus-online: 1
      ticks-per-second: 100

metrics:
    - stressor: fork
      bogo-ops: 500
      bogo-ops-per-second-usr-sys-time: 387.113757
      bogo-ops-per-second-real-time: 376.282398
      wall-clock-time: 1.328789
      user-time: 0.352672
      system-time: 0.938938
      cpu-usage-per-instance: 97.202022
      max-rss: 2540

...
