application_database: sqlite:///ledger.db
timings: true

processes:
  EDIT:
    run: books:edit
    manual_params: re_edit
    count:
      sql: SELECT count(*) FROM lines JOIN journals ON id = journal WHERE unit = :unit AND status = 'N'
  POST:
    run: books:post
    partitions: 2
    temp_tables: POST_TAO
    instances: 4
    retries: 2
  TRIAL_BALANCE: {run: "books:trial_balance"}

jobs:
  CLOSE:
    items: [POST, TRIAL_BALANCE]
    count: books:lines_to_post
    notify: {role: accountants, on: [success, error]}

autopilots:
  GL:
    every: 1s
    rows:
      edit-US01: &edit {process: EDIT, run_control: US01, min_wait: 1s, min_count: 20, max_wait: 3s, skip_if_empty: yes}
      edit-EU02: {<<: *edit, run_control: EU02}
      post-US01: &post {job: CLOSE, run_control: US01, min_wait: 2s, min_count: 60, max_wait: 5s, skip_if_empty: yes}
      post-EU02: {<<: *post, run_control: EU02}

agents:
  PSUNX:
    max_concurrent: 6
    distribution: Reports

report_nodes:
  Reports: {protocol: directory, path: reports}

users:
  controller: {webhook: "http://127.0.0.1:8071/"}
roles:
  accountants: [controller]
