-- A database as schema version 2 wrote it, for configs/ledger. It is never edited.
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
INSERT INTO "poolmgr_agents" VALUES('PSUNX','{"agent":{"max_concurrent":6,"distribution":{"node":"Reports"}},"os":"linux","host":"app1"}',1.79827611444202971457e+09,'run',1,NULL,NULL,NULL,18.66,2.72,'Down',NULL);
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
INSERT INTO "poolmgr_autopilot_rows" VALUES('GL','edit-US01',NULL,1798276112.0,1798276114.0,0,'wait','there is nothing to do',5);
INSERT INTO "poolmgr_autopilot_rows" VALUES('GL','edit-EU02',NULL,1798276112.0,1798276114.0,0,'wait','there is nothing to do',6);
INSERT INTO "poolmgr_autopilot_rows" VALUES('GL','post-US01',NULL,1798276114.0,1798276114.0,4,'submit','the max_wait of 5s has passed',9);
INSERT INTO "poolmgr_autopilot_rows" VALUES('GL','post-EU02',NULL,1798276114.0,1798276114.0,4,'submit','the max_wait of 5s has passed',14);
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
INSERT INTO "poolmgr_errands" VALUES(13,'report','report','{"web": true}','done',1,1.79827611414546179773e+09,1.79827617415926432602e+09,'PSUNX',18,14,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7902, 800828], [7901, 800828]]','/srv/ledger/reports/18/');
INSERT INTO "poolmgr_errands" VALUES(15,'report','report','{"web": true}','done',1,1.7982761141551573277e+09,1.79827617415926432602e+09,'PSUNX',13,9,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7902, 800828], [7901, 800828]]','/srv/ledger/reports/13/');
INSERT INTO "poolmgr_errands" VALUES(17,'webhook','webhook controller','{"user": "controller", "facts": {"event": "success", "database": "/srv/ledger/batch.db", "agent": "PSUNX", "host": "app1", "instance": 14, "name": "CLOSE", "status": "Success", "message": null, "time": "2026-12-26T09:08:34+00:00", "id": "6d794381e4104b8ca76154aa523ee837"}}','done',1,1.79827611416669511795e+09,1.79827617419107198713e+09,NULL,NULL,NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7902, 800828], [7901, 800828]]','the webhook answered 204 No Content');
INSERT INTO "poolmgr_errands" VALUES(18,'webhook','webhook controller','{"user": "controller", "facts": {"event": "success", "database": "/srv/ledger/batch.db", "agent": "PSUNX", "host": "app1", "instance": 9, "name": "CLOSE", "status": "Success", "message": null, "time": "2026-12-26T09:08:34+00:00", "id": "1efbd48123514befb48526f9d44ffdeb"}}','done',1,1.79827611417366862297e+09,1.79827617419107198713e+09,NULL,NULL,NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7902, 800828], [7901, 800828]]','the webhook answered 204 No Content');
CREATE TABLE poolmgr_identity (
	id TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "poolmgr_identity" VALUES('b80ff14917544c138207dc7da2bab7e5');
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
INSERT INTO "poolmgr_requests" VALUES(1,116205376725397215,'Success',1798276109.0,1.79827610901455068586e+09,'{}',2,1,0,NULL,NULL,NULL,NULL,'GL',1798276109.0,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7912, 800961], [7910, 800960]]',1.79827611033390021323e+09,1.79827611033390212056e+09,1.79827611039460539816e+09,NULL,NULL,'submitted nothing',NULL);
INSERT INTO "poolmgr_requests" VALUES(2,116205376725397215,'Success',1798276110.0,1.79827611040192961687e+09,'{}',1,1,0,NULL,NULL,NULL,NULL,'GL',1798276110.0,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7912, 800961], [7910, 800960]]',1.79827611040649557117e+09,1.79827611040649771689e+09,1.79827611043639183042e+09,NULL,NULL,'submitted nothing',NULL);
INSERT INTO "poolmgr_requests" VALUES(3,116205376725397215,'Success',1798276111.0,1.79827611100257372857e+09,'{}',1,1,0,NULL,NULL,NULL,NULL,'GL',1798276111.0,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7912, 800961], [7910, 800960]]',1.79827611100782585144e+09,1.79827611100782775877e+09,1.7982761110349946022e+09,NULL,NULL,'submitted nothing',NULL);
INSERT INTO "poolmgr_requests" VALUES(4,116205376725397215,'Success',1798276112.0,1.79827611200255465511e+09,'{}',1,1,0,NULL,NULL,NULL,NULL,'GL',1798276112.0,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7912, 800961], [7910, 800960]]',1798276112.00687,1.79827611200687241554e+09,1798276112.04068,NULL,NULL,'submitted edit-US01 (5), edit-EU02 (6)',NULL);
INSERT INTO "poolmgr_requests" VALUES(5,738009845930604086,'Success',1.79827611201517200472e+09,1.79827611201517200472e+09,'{"unit":"US01"}',1,1,0,NULL,'US01',NULL,NULL,NULL,NULL,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7911, 800960], [7909, 800960]]',1.79827611205089759821e+09,1.79827611205089974398e+09,1.79827611209664750104e+09,NULL,NULL,'2 journals edited',NULL);
INSERT INTO "poolmgr_requests" VALUES(6,738009845930604086,'Success',1.7982761120222296715e+09,1.7982761120222296715e+09,'{"unit":"EU02"}',1,1,0,NULL,'EU02',NULL,NULL,NULL,NULL,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7912, 800961], [7910, 800960]]',1.79827611205436348911e+09,1.79827611205436491961e+09,1.79827611207991814616e+09,NULL,NULL,'2 journals edited',NULL);
INSERT INTO "poolmgr_requests" VALUES(7,116205376725397215,'Success',1798276113.0,1.79827611300337076184e+09,'{}',1,1,0,NULL,NULL,NULL,NULL,'GL',1798276113.0,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7911, 800960], [7909, 800960]]',1.79827611300753927234e+09,1.79827611300754117967e+09,1.79827611304419708255e+09,NULL,NULL,'submitted nothing',NULL);
INSERT INTO "poolmgr_requests" VALUES(8,116205376725397215,'Success',1798276114.0,1.79827611400415205951e+09,'{}',1,1,0,NULL,NULL,NULL,NULL,'GL',1798276114.0,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7911, 800960], [7909, 800960]]',1.79827611400772404675e+09,1.79827611400772619247e+09,1.79827611404182887075e+09,NULL,NULL,'submitted post-US01 (9), post-EU02 (14)',NULL);
INSERT INTO "poolmgr_requests" VALUES(9,795029887104321095,'Success',1.79827611402281641959e+09,1.79827611402281641959e+09,'{"unit":"US01"}',0,1,0,NULL,'US01',NULL,NULL,NULL,NULL,NULL,'PSUNX',NULL,NULL,NULL,1.79827611402989935877e+09,1.7982761141551573277e+09,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(10,735313417372780068,'Success',1.79827611402281641959e+09,1.79827611402281641959e+09,'{"unit":"US01"}',0,1,0,NULL,'US01',NULL,9,NULL,NULL,NULL,'PSUNX',NULL,NULL,NULL,1.79827611403757143017e+09,1.79827611413553071018e+09,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(11,121812793354920292,'Success',1.79827611402281641959e+09,1.79827611402281641959e+09,'{"unit":"US01"}',1,1,0,NULL,'US01',NULL,10,NULL,NULL,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7912, 800961], [7910, 800960]]',1.79827611404440474516e+09,1.79827611404440641405e+09,1.79827611413553071018e+09,NULL,NULL,'0 journals posted',NULL);
INSERT INTO "poolmgr_requests" VALUES(12,479932481556747798,'Success',1.79827611402281641959e+09,1.79827611402281641959e+09,'{"unit":"US01"}',1,1,0,NULL,'US01',NULL,10,NULL,NULL,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7911, 800960], [7909, 800960]]',1.7982761140453767776e+09,1.79827611404537796978e+09,1.79827611407089138027e+09,NULL,NULL,'2 journals posted',NULL);
INSERT INTO "poolmgr_requests" VALUES(13,409402177351045322,'Success',1.79827611402281641959e+09,1.79827611402281641959e+09,'{"unit":"US01"}',1,1,0,NULL,'US01',NULL,9,NULL,NULL,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7912, 800961], [7910, 800960]]',1.79827611414369797709e+09,1.79827611414369916914e+09,1.7982761141551573277e+09,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(14,795029887104321095,'Success',1.79827611403376984595e+09,1.79827611403376984595e+09,'{"unit":"EU02"}',0,1,0,NULL,'EU02',NULL,NULL,NULL,NULL,NULL,'PSUNX',NULL,NULL,NULL,1.79827611403757143017e+09,1.79827611414546179773e+09,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(15,735313417372780068,'Success',1.79827611403376984595e+09,1.79827611403376984595e+09,'{"unit":"EU02"}',0,1,0,NULL,'EU02',NULL,14,NULL,NULL,NULL,'PSUNX',NULL,NULL,NULL,1.79827611403978347781e+09,1798276114.12124,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(16,121812793354920292,'Success',1.79827611403376984595e+09,1.79827611403376984595e+09,'{"unit":"EU02"}',1,1,0,NULL,'EU02',NULL,15,NULL,NULL,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7911, 800960], [7909, 800960]]',1.79827611407664036749e+09,1.79827611407664155959e+09,1.79827611409983348844e+09,NULL,NULL,'1 journals posted',NULL);
INSERT INTO "poolmgr_requests" VALUES(17,479932481556747798,'Success',1.79827611403376984595e+09,1.79827611403376984595e+09,'{"unit":"EU02"}',1,1,0,NULL,'EU02',NULL,15,NULL,NULL,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7911, 800960], [7909, 800960]]',1.79827611410345506665e+09,1.79827611410345649723e+09,1798276114.12124,NULL,NULL,'1 journals posted',NULL);
INSERT INTO "poolmgr_requests" VALUES(18,409402177351045322,'Success',1.79827611403376984595e+09,1.79827611403376984595e+09,'{"unit":"EU02"}',1,1,0,NULL,'EU02',NULL,14,NULL,NULL,NULL,'PSUNX',NULL,'["app1", "00000000-0000-0000-0000-000000000000/4026531836", "ipc:///run/f5514f730511/clients.sock", [7911, 800960], [7909, 800960]]',1.79827611413299679756e+09,1.79827611413299894328e+09,1.79827611414546179773e+09,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(19,165122143874487384,'Hold',2208988800.0,1.79827611443092298506e+09,'{"unit":"EU02"}',0,1,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(20,602644945307363241,'Pending',2208988800.0,1.79827611443092298506e+09,'{"unit":"EU02"}',0,1,0,NULL,NULL,NULL,19,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "poolmgr_requests" VALUES(21,512367989687926130,'Pending',2208988800.0,1.79827611443092298506e+09,'{"unit":"EU02"}',0,1,0,NULL,NULL,NULL,19,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
CREATE TABLE poolmgr_run_controls (
	owner TEXT NOT NULL, 
	name TEXT NOT NULL, 
	params TEXT NOT NULL, autopilot BOOLEAN, frequency TEXT, 
	PRIMARY KEY (owner, name)
);
INSERT INTO "poolmgr_run_controls" VALUES('scheduler','US01','{"unit":"US01"}',1,'always');
INSERT INTO "poolmgr_run_controls" VALUES('scheduler','EU02','{"unit":"EU02"}',1,'always');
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
INSERT INTO "poolmgr_series" VALUES('GL','{"every":1.0}',0,'active',1798276114.0,NULL,8);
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
INSERT INTO "poolmgr_terms" VALUES(116205376725397215,'GL','scheduler','{"task":{"name":"GL","priority":"high","timeout":600.0,"rows":[{"name":"edit-US01","task":{"name":"EDIT","timings":true,"count":{"sql":"SELECT count(*) FROM lines JOIN journals ON id = journal WHERE unit = :unit AND status = ''N''"},"manual_params":["re_edit"],"run":"books:edit"},"run_control":"US01","min_wait":1.0,"max_wait":3.0,"min_count":2000,"skip_if_empty":true},{"name":"edit-EU02","task":{"name":"EDIT","timings":true,"count":{"sql":"SELECT count(*) FROM lines JOIN journals ON id = journal WHERE unit = :unit AND status = ''N''"},"manual_params":["re_edit"],"run":"books:edit"},"run_control":"EU02","min_wait":1.0,"max_wait":3.0,"min_count":2000,"skip_if_empty":true},{"name":"post-US01","task":{"name":"CLOSE","type":"PSJob","notify":[{"role":"accountants","on":["success","error"]}],"count":{"run":"books:lines_to_post"},"mode":"serial","items":[{"name":"POST","retries":2,"timings":true,"tables":{"first":{"POST_TAO":1},"instances":4},"partitions":2,"run":"books:post"},{"name":"TRIAL_BALANCE","timings":true,"run":"books:trial_balance"}]},"run_control":"US01","min_wait":2.0,"max_wait":5.0,"min_count":6000,"skip_if_empty":true},{"name":"post-EU02","task":{"name":"CLOSE","type":"PSJob","notify":[{"role":"accountants","on":["success","error"]}],"count":{"run":"books:lines_to_post"},"mode":"serial","items":[{"name":"POST","retries":2,"timings":true,"tables":{"first":{"POST_TAO":1},"instances":4},"partitions":2,"run":"books:post"},{"name":"TRIAL_BALANCE","timings":true,"run":"books:trial_balance"}]},"run_control":"EU02","min_wait":2.0,"max_wait":5.0,"min_count":6000,"skip_if_empty":true}],"run":"poolmgr.batch.autopilot.flight:fly"},"user":"scheduler"}');
INSERT INTO "poolmgr_terms" VALUES(738009845930604086,'EDIT','scheduler','{"task":{"name":"EDIT","timings":true,"count":{"sql":"SELECT count(*) FROM lines JOIN journals ON id = journal WHERE unit = :unit AND status = ''N''"},"manual_params":["re_edit"],"run":"books:edit"},"user":"scheduler"}');
INSERT INTO "poolmgr_terms" VALUES(795029887104321095,'CLOSE','scheduler','{"task":{"name":"CLOSE","type":"PSJob","notify":[{"role":"accountants","on":["success","error"]}],"count":{"run":"books:lines_to_post"},"mode":"serial"},"user":"scheduler"}');
INSERT INTO "poolmgr_terms" VALUES(735313417372780068,'POST','scheduler','{"task":{"name":"POST","type":"PSJob","retries":2,"timings":true,"tables":{"first":{"POST_TAO":1},"instances":4},"partitions":2,"mode":"parallel"},"user":"scheduler","within":["CLOSE"]}');
INSERT INTO "poolmgr_terms" VALUES(121812793354920292,'POST','scheduler','{"task":{"name":"POST","retries":2,"timings":true,"tables":{"first":{"POST_TAO":1},"instances":4},"partitions":2,"partition":1,"run":"books:post"},"user":"scheduler","within":["CLOSE","POST"]}');
INSERT INTO "poolmgr_terms" VALUES(479932481556747798,'POST','scheduler','{"task":{"name":"POST","retries":2,"timings":true,"tables":{"first":{"POST_TAO":1},"instances":4},"partitions":2,"partition":2,"run":"books:post"},"user":"scheduler","within":["CLOSE","POST"]}');
INSERT INTO "poolmgr_terms" VALUES(409402177351045322,'TRIAL_BALANCE','scheduler','{"task":{"name":"TRIAL_BALANCE","timings":true,"run":"books:trial_balance"},"user":"scheduler","within":["CLOSE"]}');
INSERT INTO "poolmgr_terms" VALUES(165122143874487384,'POST','sam','{"task":{"name":"POST","type":"PSJob","retries":2,"timings":true,"tables":{"first":{"POST_TAO":1},"instances":4},"partitions":2,"mode":"parallel"},"user":"sam"}');
INSERT INTO "poolmgr_terms" VALUES(602644945307363241,'POST','sam','{"task":{"name":"POST","retries":2,"timings":true,"tables":{"first":{"POST_TAO":1},"instances":4},"partitions":2,"partition":1,"run":"books:post"},"user":"sam","within":["POST"]}');
INSERT INTO "poolmgr_terms" VALUES(512367989687926130,'POST','sam','{"task":{"name":"POST","retries":2,"timings":true,"tables":{"first":{"POST_TAO":1},"instances":4},"partitions":2,"partition":2,"run":"books:post"},"user":"sam","within":["POST"]}');
CREATE TABLE poolmgr_timings (
	instance BIGINT NOT NULL, 
	kind TEXT NOT NULL, 
	step TEXT NOT NULL, 
	statement TEXT NOT NULL, 
	times BIGINT NOT NULL, 
	total DOUBLE NOT NULL, 
	longest DOUBLE NOT NULL
);
INSERT INTO "poolmgr_timings" VALUES(6,'run','','',1,2.22055670001282123848e-02,2.22055670001282123848e-02);
INSERT INTO "poolmgr_timings" VALUES(6,'sql','','UPDATE journals SET status = CASE (SELECT sum(amount) FROM lines WHERE journal = id) WHEN 0 THEN ''V'' ELSE ''E'' END WHERE unit = :unit AND status IN (''N'', :also)',1,1.48821999573556240648e-04,1.48821999573556240648e-04);
INSERT INTO "poolmgr_timings" VALUES(5,'run','','',1,3.27397860000928631052e-02,3.27397860000928631052e-02);
INSERT INTO "poolmgr_timings" VALUES(5,'sql','','UPDATE journals SET status = CASE (SELECT sum(amount) FROM lines WHERE journal = id) WHEN 0 THEN ''V'' ELSE ''E'' END WHERE unit = :unit AND status IN (''N'', :also)',1,2.77604999610048253089e-04,2.77604999610048253089e-04);
INSERT INTO "poolmgr_timings" VALUES(12,'run','','',1,2.31370569999853614717e-02,2.31370569999853614717e-02);
INSERT INTO "poolmgr_timings" VALUES(12,'sql','claim','claim journals',1,9.83367000117141287773e-04,9.83367000117141287773e-04);
INSERT INTO "poolmgr_timings" VALUES(12,'step','claim','',1,5.82925999970029806718e-03,5.82925999970029806718e-03);
INSERT INTO "poolmgr_timings" VALUES(12,'sql','add up','INSERT INTO %Table(POST_TAO) SELECT %ProcessInstance, account, sum(amount) FROM lines JOIN journals ON id = journal WHERE process_instance = %ProcessInstance GROUP BY account',1,2.36223000683821737766e-04,2.36223000683821737766e-04);
INSERT INTO "poolmgr_timings" VALUES(12,'step','add up','',1,1.42949399923963937908e-03,1.42949399923963937908e-03);
INSERT INTO "poolmgr_timings" VALUES(12,'sql','apply','INSERT INTO balances SELECT :unit, account, amount FROM %Table(POST_TAO) WHERE process_instance = %ProcessInstance ON CONFLICT (unit, account) DO UPDATE SET amount = balances.amount + excluded.amount',1,9.85269998636795207858e-05,9.85269998636795207858e-05);
INSERT INTO "poolmgr_timings" VALUES(12,'sql','apply','UPDATE journals SET status = ''P'', postings = postings + 1 WHERE process_instance = %ProcessInstance',1,4.69100004920619539916e-05,4.69100004920619539916e-05);
INSERT INTO "poolmgr_timings" VALUES(12,'step','apply','',1,1.45376900036353617906e-03,1.45376900036353617906e-03);
INSERT INTO "poolmgr_timings" VALUES(12,'sql','','DELETE FROM "post_tao1"',1,1.50019995999173261225e-05,1.50019995999173261225e-05);
INSERT INTO "poolmgr_timings" VALUES(16,'run','','',1,1.76552359998822794295e-02,1.76552359998822794295e-02);
INSERT INTO "poolmgr_timings" VALUES(16,'sql','claim','claim journals',1,4.63350999780232086777e-04,4.63350999780232086777e-04);
INSERT INTO "poolmgr_timings" VALUES(16,'step','claim','',1,0.00326111599952128,0.00326111599952128);
INSERT INTO "poolmgr_timings" VALUES(16,'sql','add up','INSERT INTO %Table(POST_TAO) SELECT %ProcessInstance, account, sum(amount) FROM lines JOIN journals ON id = journal WHERE process_instance = %ProcessInstance GROUP BY account',1,1.1192700003448408097e-04,1.1192700003448408097e-04);
INSERT INTO "poolmgr_timings" VALUES(16,'step','add up','',1,1.30640000043058535084e-03,1.30640000043058535084e-03);
INSERT INTO "poolmgr_timings" VALUES(16,'sql','apply','INSERT INTO balances SELECT :unit, account, amount FROM %Table(POST_TAO) WHERE process_instance = %ProcessInstance ON CONFLICT (unit, account) DO UPDATE SET amount = balances.amount + excluded.amount',1,8.23230002424679696559e-05,8.23230002424679696559e-05);
INSERT INTO "poolmgr_timings" VALUES(16,'sql','apply','UPDATE journals SET status = ''P'', postings = postings + 1 WHERE process_instance = %ProcessInstance',1,3.76460002371459268033e-05,3.76460002371459268033e-05);
INSERT INTO "poolmgr_timings" VALUES(16,'step','apply','',1,1.26387599993904586881e-03,1.26387599993904586881e-03);
INSERT INTO "poolmgr_timings" VALUES(16,'sql','','DELETE FROM "post_tao2"',1,1.23379995784489437937e-05,1.23379995784489437937e-05);
INSERT INTO "poolmgr_timings" VALUES(17,'run','','',1,1.56495339997491100803e-02,1.56495339997491100803e-02);
INSERT INTO "poolmgr_timings" VALUES(17,'sql','claim','claim journals',1,2.33658000070136040449e-04,2.33658000070136040449e-04);
INSERT INTO "poolmgr_timings" VALUES(17,'step','claim','',1,2.89424899983714567497e-03,2.89424899983714567497e-03);
INSERT INTO "poolmgr_timings" VALUES(17,'sql','add up','INSERT INTO %Table(POST_TAO) SELECT %ProcessInstance, account, sum(amount) FROM lines JOIN journals ON id = journal WHERE process_instance = %ProcessInstance GROUP BY account',1,1.16784999590890947729e-04,1.16784999590890947729e-04);
INSERT INTO "poolmgr_timings" VALUES(17,'step','add up','',1,1.19114700009959051385e-03,1.19114700009959051385e-03);
INSERT INTO "poolmgr_timings" VALUES(17,'sql','apply','INSERT INTO balances SELECT :unit, account, amount FROM %Table(POST_TAO) WHERE process_instance = %ProcessInstance ON CONFLICT (unit, account) DO UPDATE SET amount = balances.amount + excluded.amount',1,9.88970004982547834515e-05,9.88970004982547834515e-05);
INSERT INTO "poolmgr_timings" VALUES(17,'sql','apply','UPDATE journals SET status = ''P'', postings = postings + 1 WHERE process_instance = %ProcessInstance',1,3.78570002794731408357e-05,3.78570002794731408357e-05);
INSERT INTO "poolmgr_timings" VALUES(17,'step','apply','',1,1.32283399943844415247e-03,1.32283399943844415247e-03);
INSERT INTO "poolmgr_timings" VALUES(17,'sql','','DELETE FROM "post_tao2"',1,1.2589000107254832983e-05,1.2589000107254832983e-05);
INSERT INTO "poolmgr_timings" VALUES(11,'run','','',1,8.81029120000675902701e-02,8.81029120000675902701e-02);
INSERT INTO "poolmgr_timings" VALUES(11,'sql','claim','claim journals',1,1.01730900041729910299e-03,1.01730900041729910299e-03);
INSERT INTO "poolmgr_timings" VALUES(11,'step','claim','',1,2.5122047999502683524e-02,2.5122047999502683524e-02);
INSERT INTO "poolmgr_timings" VALUES(11,'sql','add up','INSERT INTO %Table(POST_TAO) SELECT %ProcessInstance, account, sum(amount) FROM lines JOIN journals ON id = journal WHERE process_instance = %ProcessInstance GROUP BY account',1,1.87564500001826672814e-02,1.87564500001826672814e-02);
INSERT INTO "poolmgr_timings" VALUES(11,'step','add up','',1,2.04802719999861437827e-02,2.04802719999861437827e-02);
INSERT INTO "poolmgr_timings" VALUES(11,'sql','apply','INSERT INTO balances SELECT :unit, account, amount FROM %Table(POST_TAO) WHERE process_instance = %ProcessInstance ON CONFLICT (unit, account) DO UPDATE SET amount = balances.amount + excluded.amount',1,1.33308999465953093022e-04,1.33308999465953093022e-04);
INSERT INTO "poolmgr_timings" VALUES(11,'sql','apply','UPDATE journals SET status = ''P'', postings = postings + 1 WHERE process_instance = %ProcessInstance',1,4.00999997509643435478e-05,4.00999997509643435478e-05);
INSERT INTO "poolmgr_timings" VALUES(11,'step','apply','',1,1.65527999979531159624e-03,1.65527999979531159624e-03);
INSERT INTO "poolmgr_timings" VALUES(11,'sql','','DELETE FROM "post_tao1"',1,1.8357000044488813728e-05,1.8357000044488813728e-05);
INSERT INTO "poolmgr_timings" VALUES(18,'run','','',1,1.04047969998646294698e-02,1.04047969998646294698e-02);
INSERT INTO "poolmgr_timings" VALUES(18,'sql','','SELECT account, amount FROM balances WHERE unit = :unit ORDER BY account',1,7.38509997972869314253e-05,7.38509997972869314253e-05);
INSERT INTO "poolmgr_timings" VALUES(18,'step','write','',1,5.63751999834494199603e-04,5.63751999834494199603e-04);
INSERT INTO "poolmgr_timings" VALUES(13,'run','','',1,9.84793600036937277764e-03,9.84793600036937277764e-03);
INSERT INTO "poolmgr_timings" VALUES(13,'sql','','SELECT account, amount FROM balances WHERE unit = :unit ORDER BY account',1,7.39109991627628915011e-05,7.39109991627628915011e-05);
INSERT INTO "poolmgr_timings" VALUES(13,'step','write','',1,4.99324999509553890675e-04,4.99324999509553890675e-04);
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
INSERT INTO "sqlite_sequence" VALUES('poolmgr_requests',21);
INSERT INTO "sqlite_sequence" VALUES('poolmgr_errands',18);
COMMIT;
