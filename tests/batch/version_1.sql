-- A database as schema version 1 wrote it. It is never edited.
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
	memory DOUBLE, 
	PRIMARY KEY (name)
);
INSERT INTO "poolmgr_agents" VALUES('PSUNX','{"agent":{"max_concurrent":8,"categories":{"Default":{},"Reports":{"priority":"low","max_concurrent":1}}},"os":"linux"}',1.79827276248278117177e+09,'run',1,NULL,NULL,NULL,25.3,1.75);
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
INSERT INTO "poolmgr_requests" VALUES(1,962819359898210254,'Error',1798272762.17695,1798272762.17695,'{"unit":"EU02"}',0,1,0,NULL,'monthly',NULL,NULL,NULL,NULL,NULL,'PSUNX',NULL,NULL,NULL,1798272762.18471,1.79827276222446894643e+09,NULL,'it stopped before EXPORT (3), as EDIT (2) ended as Error',NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(2,800089790354619633,'Error',1798272762.17695,1798272762.17695,'{"unit":"EU02"}',1,1,0,NULL,'monthly',NULL,1,NULL,NULL,NULL,'PSUNX',NULL,'["east", "boot/1", "ipc://app", [30655, 466025], [30654, 466023]]',1.79827276221558070182e+09,1.79827276221558237075e+09,1.79827276222446894643e+09,NULL,'ValueError: no journals',NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(3,33578715317801568,'Pending',1798272762.17695,1798272762.17695,'{"unit":"EU02"}',0,1,0,NULL,'monthly',NULL,1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE poolmgr_run_controls (
	owner TEXT NOT NULL, 
	name TEXT NOT NULL, 
	params TEXT NOT NULL, 
	PRIMARY KEY (owner, name)
);
INSERT INTO "poolmgr_run_controls" VALUES('sam','monthly','{"unit":"EU02"}');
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
INSERT INTO "poolmgr_series" VALUES('NIGHTLY','{"calendar":{"at":[9000]}}',0,'active',1.79827275978849124909e+09,NULL,NULL);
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
INSERT INTO "poolmgr_terms" VALUES(962819359898210254,'CLOSE','sam','{"task":{"name":"CLOSE","type":"PSJob","mode":"serial"},"user":"sam"}');
INSERT INTO "poolmgr_terms" VALUES(800089790354619633,'EDIT','sam','{"task":{"name":"EDIT","run":"ledger:edit"},"user":"sam","within":["CLOSE"]}');
INSERT INTO "poolmgr_terms" VALUES(33578715317801568,'EXPORT','sam','{"task":{"name":"EXPORT","type":"Shell","category":"Reports","command":["sh","export.sh"]},"user":"sam","within":["CLOSE"]}');
CREATE TABLE poolmgr_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT poolmgr_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "poolmgr_version" VALUES('1');
CREATE INDEX poolmgr_requests_status ON poolmgr_requests (status, instance);
CREATE INDEX poolmgr_requests_lane ON poolmgr_requests (lane, due, instance) WHERE lane IS NOT NULL;
CREATE UNIQUE INDEX poolmgr_requests_key ON poolmgr_requests (request_key) WHERE request_key IS NOT NULL;
CREATE INDEX poolmgr_requests_parent ON poolmgr_requests (parent) WHERE parent IS NOT NULL;
CREATE UNIQUE INDEX poolmgr_requests_series ON poolmgr_requests (series, instant) WHERE series IS NOT NULL;
CREATE INDEX poolmgr_requests_ended ON poolmgr_requests (ended) WHERE ended IS NOT NULL AND parent IS NULL;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('poolmgr_requests',3);
COMMIT;
