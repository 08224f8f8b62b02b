-- Release 0.1.0 wrote this database. It holds queued requests of the built-in programs. Never edit it.
BEGIN TRANSACTION;
CREATE TABLE poolmgr_agents (
	name TEXT NOT NULL, 
	setup TEXT NOT NULL, 
	beat DOUBLE NOT NULL, 
	orders TEXT NOT NULL, 
	closing BOOLEAN NOT NULL, 
	life TEXT, 
	overload TEXT, 
	trouble TEXT, 
	cpu DOUBLE, 
	memory DOUBLE, announced TEXT, overload_announced DOUBLE, 
	PRIMARY KEY (name)
);
CREATE TABLE poolmgr_arrivals (
	program TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	server TEXT NOT NULL, 
	PRIMARY KEY (program, fingerprint, server)
);
CREATE TABLE poolmgr_autopilot_rows (
	autopilot TEXT NOT NULL, 
	name TEXT NOT NULL, 
	switch BOOLEAN, 
	since DOUBLE, 
	tick DOUBLE, 
	backlog BIGINT, 
	decision TEXT, 
	reason TEXT, 
	latest BIGINT, 
	PRIMARY KEY (autopilot, name)
);
CREATE TABLE poolmgr_daemon_log (
	server TEXT NOT NULL, 
	number BIGINT NOT NULL, 
	time DOUBLE NOT NULL, 
	message TEXT NOT NULL, 
	program TEXT, 
	PRIMARY KEY (server, number)
);
CREATE TABLE poolmgr_daemons (
	server TEXT NOT NULL, 
	cycles BIGINT NOT NULL, 
	life TEXT, 
	ended DOUBLE, 
	program TEXT, 
	PRIMARY KEY (server)
);
CREATE TABLE poolmgr_errands (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	kind TEXT NOT NULL, 
	route TEXT NOT NULL, 
	body TEXT NOT NULL, 
	state TEXT NOT NULL, 
	attempts INTEGER NOT NULL, 
	created DOUBLE NOT NULL, 
	due DOUBLE NOT NULL, 
	server TEXT, 
	instance BIGINT, 
	family BIGINT, 
	holder TEXT, 
	message TEXT
);
CREATE TABLE poolmgr_identity (
	id TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "poolmgr_identity" VALUES('c39791148daa4159a3fc52f7f04f24ac');
CREATE TABLE poolmgr_requests (
	instance INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	terms BIGINT NOT NULL, 
	status TEXT NOT NULL, 
	due DOUBLE NOT NULL, 
	submitted DOUBLE NOT NULL, 
	params TEXT NOT NULL, 
	ticket INTEGER NOT NULL, 
	attempt INTEGER NOT NULL, 
	retried INTEGER NOT NULL, 
	lane BIGINT, 
	run_control TEXT, 
	request_key TEXT, 
	parent BIGINT, 
	series TEXT, 
	instant DOUBLE, 
	recovers BIGINT, 
	server TEXT, 
	assignment TEXT, 
	worker TEXT, 
	beat DOUBLE, 
	started DOUBLE, 
	ended DOUBLE, 
	verdict TEXT, 
	message TEXT, 
	progress TEXT, 
	exit_code INTEGER
);
INSERT INTO "poolmgr_requests" VALUES(1,235306331038489615,'Queued',1.79829121489713597299e+09,1.79829121489713597299e+09,'{}',0,1,0,941225324153958462,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(2,488291268711759132,'Queued',1.79829121490187525747e+09,1.79829121490187525747e+09,'{}',0,1,0,1953165074847036530,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(3,1072799508889692272,'Queued',1.79829121490278935431e+09,1.79829121490278935431e+09,'{"instance":1}',0,1,0,4291198035558769090,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(4,901042291829681217,'Queued',1.79829121490361309053e+09,1.79829121490361309053e+09,'{}',0,1,0,3604169167318724870,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE poolmgr_run_controls (
	owner TEXT NOT NULL, 
	name TEXT NOT NULL, 
	params TEXT NOT NULL, autopilot BOOLEAN, frequency TEXT, 
	PRIMARY KEY (owner, name)
);
INSERT INTO "poolmgr_run_controls" VALUES('sam','US01','{"unit":"US01"}',1,'always');
CREATE TABLE poolmgr_series (
	name TEXT NOT NULL, 
	schedule TEXT NOT NULL, 
	stops_on_error BOOLEAN NOT NULL, 
	state TEXT NOT NULL, 
	reached DOUBLE NOT NULL, 
	message TEXT, 
	latest BIGINT, 
	PRIMARY KEY (name)
);
CREATE TABLE poolmgr_skips (
	series TEXT NOT NULL, 
	earliest DOUBLE NOT NULL, 
	latest DOUBLE NOT NULL, 
	instants BIGINT NOT NULL, 
	reason TEXT NOT NULL, 
	PRIMARY KEY (series, earliest)
);
CREATE TABLE poolmgr_terms (
	id BIGINT NOT NULL, 
	name TEXT NOT NULL, 
	owner TEXT NOT NULL, 
	body TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "poolmgr_terms" VALUES(235306331038489615,'EDIT','sam','{"task":{"name":"EDIT","timings":true,"count":{"sql":"SELECT 7"},"run":"builtins:print"},"user":"sam"}');
INSERT INTO "poolmgr_terms" VALUES(488291268711759132,'HEALTHCHECK','sam','{"task":{"name":"HEALTHCHECK","run":"poolmgr.batch.health:check"},"user":"sam"}');
INSERT INTO "poolmgr_terms" VALUES(1072799508889692272,'BATCHTIMINGS','sam','{"task":{"name":"BATCHTIMINGS","run":"poolmgr.batch.timings.report:write"},"user":"sam"}');
INSERT INTO "poolmgr_terms" VALUES(901042291829681217,'GL','sam','{"task":{"name":"GL","priority":"high","timeout":600.0,"rows":[{"name":"us","task":{"name":"EDIT","timings":true,"count":{"sql":"SELECT 7"},"run":"builtins:print"},"run_control":"US01","user":"sam","min_count":5}],"run":"poolmgr.batch.autopilot.flight:fly"},"user":"sam"}');
CREATE TABLE poolmgr_timings (
	instance BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	step TEXT NOT NULL, 
	statement TEXT NOT NULL, 
	times BIGINT NOT NULL, 
	total DOUBLE NOT NULL, 
	longest DOUBLE NOT NULL
);
CREATE TABLE poolmgr_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT poolmgr_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "poolmgr_version" VALUES('2');
CREATE INDEX poolmgr_requests_status ON poolmgr_requests (status, instance);
CREATE INDEX poolmgr_requests_lane ON poolmgr_requests (lane, due, instance) WHERE lane IS NOT NULL;
CREATE UNIQUE INDEX poolmgr_requests_key ON poolmgr_requests (request_key) WHERE request_key IS NOT NULL;
CREATE INDEX poolmgr_requests_parent ON poolmgr_requests (parent) WHERE parent IS NOT NULL;
CREATE UNIQUE INDEX poolmgr_requests_series ON poolmgr_requests (series, instant) WHERE series IS NOT NULL;
CREATE INDEX poolmgr_requests_ended ON poolmgr_requests (ended) WHERE ended IS NOT NULL AND parent IS NULL;
CREATE INDEX poolmgr_errands_state ON poolmgr_errands (state, due);
CREATE INDEX poolmgr_errands_instance ON poolmgr_errands (instance);
CREATE INDEX poolmgr_timings_instance ON poolmgr_timings (instance);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('poolmgr_requests',4);
COMMIT;
