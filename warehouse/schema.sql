-- The tables are private and may change: the file is rebuilt when they do. Query the views.
CREATE SCHEMA store;

CREATE TABLE store.runs (
    run_id VARCHAR NOT NULL,
    started_at TIMESTAMP NOT NULL,
    finished_at TIMESTAMP,
    status VARCHAR NOT NULL,
    error VARCHAR,
    origin VARCHAR NOT NULL,
    recipe VARCHAR NOT NULL,
    team VARCHAR,
    model VARCHAR,
    model_revision VARCHAR,
    weights_sha256 VARCHAR,
    environment VARCHAR,
    runtime VARCHAR,
    accelerator VARCHAR,
    gpu_count INTEGER,
    node_count INTEGER,
    cpu_model VARCHAR,
    sglang_version VARCHAR,
    torch_version VARCHAR,
    aiter_version VARCHAR,
    rocm_version VARCHAR,
    cuda_version VARCHAR,
    driver_version VARCHAR,
    image VARCHAR,
    pinned BOOLEAN,
    draft_revision VARCHAR,
    k3repro_version VARCHAR,
    fingerprint VARCHAR,
    series VARCHAR
);

CREATE TABLE store.cells (
    run_id VARCHAR NOT NULL,
    arm VARCHAR NOT NULL,
    workload VARCHAR NOT NULL,
    concurrency INTEGER,
    repeat INTEGER,
    launch INTEGER,
    started_at TIMESTAMP,
    input_tokens INTEGER,
    output_tokens INTEGER,
    temperature DOUBLE,
    requests INTEGER,
    failed_requests INTEGER,
    duration_s DOUBLE,
    input_tokens_total BIGINT,
    output_tokens_total BIGINT,
    cached_tokens_total BIGINT,
    output_tok_s DOUBLE,
    steady_output_tok_s DOUBLE,
    ttft_p50_ms DOUBLE,
    ttft_p99_ms DOUBLE,
    tpot_p50_ms DOUBLE,
    tpot_p99_ms DOUBLE,
    accept_length DOUBLE,
    trusted BOOLEAN NOT NULL,
    excluded_by VARCHAR,
    prompts_sha256 VARCHAR
);

CREATE TABLE store.skipped_cells (
    run_id VARCHAR NOT NULL,
    arm VARCHAR NOT NULL,
    workload VARCHAR NOT NULL,
    concurrency INTEGER,
    repeat INTEGER,
    reason VARCHAR NOT NULL
);

CREATE TABLE store.requests (
    run_id VARCHAR NOT NULL,
    arm VARCHAR NOT NULL,
    workload VARCHAR NOT NULL,
    concurrency INTEGER,
    repeat INTEGER,
    request_index INTEGER,
    ok BOOLEAN,
    error VARCHAR,
    asked_input_tokens BIGINT,
    asked_output_tokens BIGINT,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cached_tokens BIGINT,
    verify_steps BIGINT,
    sent_s DOUBLE,
    first_token_s DOUBLE,
    last_token_s DOUBLE,
    finished_s DOUBLE,
    ttft_ms DOUBLE,
    tpot_ms DOUBLE
);

CREATE TABLE store.checks (
    run_id VARCHAR NOT NULL,
    arm VARCHAR NOT NULL,
    launch INTEGER,
    name VARCHAR NOT NULL,
    outcome VARCHAR NOT NULL,
    metric VARCHAR,
    observed DOUBLE,
    "limit" DOUBLE,
    positions INTEGER,
    mean_kl DOUBLE,
    top1_agreement DOUBLE,
    reason VARCHAR
);

CREATE TABLE store.gates (
    run_id VARCHAR NOT NULL,
    name VARCHAR NOT NULL,
    outcome VARCHAR NOT NULL,
    arm VARCHAR,
    workload VARCHAR,
    concurrency INTEGER,
    repeat INTEGER,
    expectation VARCHAR,
    observed VARCHAR,
    "limit" VARCHAR,
    reason VARCHAR
);

CREATE TABLE store.fixes (
    run_id VARCHAR NOT NULL,
    arm VARCHAR NOT NULL,
    launch INTEGER,
    name VARCHAR NOT NULL,
    state VARCHAR NOT NULL,
    hash VARCHAR,
    calls BIGINT,
    evidence VARCHAR,
    kernel VARCHAR
);

CREATE TABLE store.damaged_runs (
    run_id VARCHAR NOT NULL,
    reason VARCHAR NOT NULL
);
