-- Every change to the relay's data in Redis. Each operation is atomic, and safe to repeat after a lost reply.
-- ARGV holds the operation, the two expiry times and the operation's arguments. KEYS holds the probe key and then every
-- key that the operation touches.
--
-- Workers of different versions share this layout during a deploy, so it must stay as it is:
--
--   key:KEY       the pointer: the id of the key's latest run
--   lease:RUN     a hash that names the run's worker. Only that worker renews it, and once gone it never returns.
--   log:RUN       a stream: entry 1 is empty, entries 2, 3, ... hold bytes, and entry LAST holds the outcome
--   inbox:WORKER  a stream of the runs that the worker should stop. Any entry also wakes its reader.

local lease_ms, ttl_ms = tonumber(ARGV[2]), tonumber(ARGV[3])
local LAST = '99999999999999-0'
local call = redis.call

-- Lua's `unpack` cannot pass as many values as a batch holds, so operations take theirs one at a time.
local keys_taken, arguments_taken = 1, 3

local function next_key()
  keys_taken = keys_taken + 1
  return KEYS[keys_taken]
end

local function next_argument()
  arguments_taken = arguments_taken + 1
  return ARGV[arguments_taken]
end

local function next_run()
  local lease = next_key()
  return {lease = lease, log = next_key()}
end

local function exists(name) return call('EXISTS', name) == 1 end

-- A write that changes nothing, since the probe key never exists. It fails on a replica, so a demoted primary cannot
-- give a stale answer. After it, as after any write, Redis lets the rest of the script exceed `maxmemory`.
local function probe() call('DEL', KEYS[1]) end

local function keep_for(pointer, run, ms)
  call('PEXPIRE', pointer, ms)
  call('PEXPIRE', run.log, ms)
end

local function renew(pointer, run)
  call('PEXPIRE', run.lease, lease_ms)
  keep_for(pointer, run, lease_ms + ttl_ms)
end

-- A log that no key leads to stays a moment longer, for the followers that are still fetching it.
local function expire_soon(run)
  call('PEXPIRE', run.log, math.min(lease_ms, call('PTTL', run.log)))
end

-- Ends the log of a run that lost its lease before it wrote an outcome.
local function end_if_abandoned(run)
  if exists(run.lease) or #call('XRANGE', run.log, LAST, LAST) > 0 then return end
  if exists(run.log) then
    call('XADD', run.log, LAST, 'outcome', 'dead')
  else
    call('XADD', run.log, LAST, 'outcome', 'lost')
    call('PEXPIRE', run.log, lease_ms)
  end
end

-- Returns nothing if the entry is stored. Otherwise returns 0 if the run's lease or log is gone, or the length of the
-- log if that lacks earlier entries, as it can after a failover.
local function write_entry(pointer, run, number, field, value)
  if not exists(run.lease) then return 0 end
  local length = call('XLEN', run.log)
  if length == 0 then
    call('DEL', run.lease)
    return 0
  elseif length < number - 1 then
    if field == 'renew' then renew(pointer, run) end
    return length
  elseif field == 'renew' then
    renew(pointer, run)
  elseif field == 'outcome' then
    call('XADD', run.log, LAST, field, value)
    keep_for(pointer, run, ttl_ms)
    call('DEL', run.lease)
  elseif length < number then
    call('XADD', run.log, number .. '-0', field, value)
  end
end

local operations = {}

-- `claim` and `find` need the keys of the run that the pointer names, which the caller can only guess. If the guess is
-- wrong they do nothing, and return only the true id, for the caller to try again. Otherwise their result follows it.
local function with_latest_run(operation)
  return function()
    local pointer = next_key()
    local latest_id = call('GET', pointer) or ''
    if latest_id ~= next_argument() then return {latest_id} end
    return {latest_id, operation(pointer, next_run())}
  end
end

operations.claim = with_latest_run(function(pointer, latest)
  local run, run_id = next_run(), next_argument()
  if not exists(run.log) then -- If it exists, this is a repeat.
    if exists(latest.lease) then return 0 end
    call('SET', pointer, run_id)
    call('HSET', run.lease, 'worker', next_argument())
    call('XADD', run.log, '1-0', 'data', '')
    expire_soon(latest)
  end
  if exists(run.lease) then renew(pointer, run) end
  return 1
end)

-- The run's worker, '' if the run has ended, or 0 if there is no such run.
operations.find = with_latest_run(function(_, latest)
  if not exists(latest.log) then return 0 end
  end_if_abandoned(latest)
  return call('HGET', latest.lease, 'worker') or ''
end)

function operations.notify()
  local inbox = next_key()
  probe() -- First, so that streams can still be followed and stopped when Redis is full.
  call('XADD', inbox, 'MAXLEN', '~', 10000, '*', 'stop', next_argument())
  call('PEXPIRE', inbox, 2 * lease_ms)
end

function operations.forget()
  local pointer = next_key()
  if call('GET', pointer) == next_argument() then call('DEL', pointer) end
  expire_soon(next_run())
end

function operations.end_abandoned()
  while keys_taken < #KEYS do end_if_abandoned(next_run()) end
end

-- The index of each entry that was not stored, with what `write_entry` said of it.
function operations.write()
  local rejected, index = {}, 0
  while keys_taken < #KEYS do
    local run, number = next_run(), tonumber(next_argument())
    local field = next_argument()
    local pointer = field ~= 'data' and next_key()
    local length = write_entry(pointer, run, number, field, next_argument())
    if length then table.insert(rejected, {index, length}) end
    index = index + 1
  end
  return rejected
end

local result = operations[ARGV[1]]()
probe() -- Last, so that a full Redis still refuses new data.
return result
