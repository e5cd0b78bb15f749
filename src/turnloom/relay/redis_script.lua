-- Every change to the relay's data in Redis. Each operation is atomic, and safe to repeat after a lost reply.
--
--   key:KEY       the id of the key's latest run
--   lease:RUN     {key, worker} while the run lives. Only its worker renews it, and once gone it never returns.
--   log:RUN       a stream: entry 1 is empty, entries 2, 3, ... hold bytes, and entry LAST holds the outcome
--   inbox:WORKER  a stream of the runs that the worker should stop. Any entry also wakes its reader.

local operation, prefix, lease_ms, ttl_ms = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local FIRST_ARGUMENT = 5
local LAST = '99999999999999-0'
local call = redis.call

local function pointer(key) return prefix .. 'key:' .. key end
local function lease(run) return prefix .. 'lease:' .. run end
local function log(run) return prefix .. 'log:' .. run end
local function exists(name) return call('EXISTS', name) == 1 end

local function keep(run, ms)
  call('PEXPIRE', pointer(call('HGET', lease(run), 'key')), ms)
  call('PEXPIRE', log(run), ms)
end

local function renew(run)
  call('PEXPIRE', lease(run), lease_ms)
  keep(run, lease_ms + ttl_ms)
end

-- A log that no key leads to stays a moment longer, for the followers that are still fetching it.
local function retire(run)
  call('PEXPIRE', log(run), math.min(lease_ms, call('PTTL', log(run))))
end

-- Ends the log of a run that lost its lease without ending.
local function reap(run)
  if exists(lease(run)) or #call('XRANGE', log(run), LAST, LAST) > 0 then return end
  if exists(log(run)) then
    call('XADD', log(run), LAST, 'outcome', 'dead')
  else
    call('XADD', log(run), LAST, 'outcome', 'lost')
    call('PEXPIRE', log(run), lease_ms)
  end
end

-- False if the run has no lease, or if its log lacks earlier entries, as after an eviction or a failover.
local function write(run, number, field, value)
  if not exists(lease(run)) then return false end
  local length = call('XLEN', log(run))
  if length < number - 1 then
    call('DEL', lease(run))
    return false
  elseif field == 'renew' then
    renew(run)
  elseif field == 'outcome' then
    call('XADD', log(run), LAST, field, value)
    keep(run, ttl_ms)
    call('DEL', lease(run))
  elseif length < number then
    call('XADD', log(run), number .. '-0', field, value)
  end
  return true
end

local operations = {}

function operations.claim(key, run, worker)
  local previous = call('GET', pointer(key))
  if previous == run then return 1 end
  if previous then
    if exists(lease(previous)) then return 0 end
    retire(previous)
  end
  call('SET', pointer(key), run)
  call('HSET', lease(run), 'key', key, 'worker', worker)
  call('XADD', log(run), '1-0', 'data', '')
  renew(run)
  return 1
end

-- The key's run and, if that is running, its worker.
function operations.find(key)
  local run = call('GET', pointer(key))
  if not run or not exists(log(run)) then return false end
  reap(run)
  return {run, call('HGET', lease(run), 'worker')}
end

function operations.notify(worker, run)
  local inbox = prefix .. 'inbox:' .. worker
  call('XADD', inbox, 'MAXLEN', '~', 10000, '*', 'stop', run)
  call('PEXPIRE', inbox, 2 * lease_ms)
end

function operations.forget(key, run)
  if call('GET', pointer(key)) == run then call('DEL', pointer(key)) end
  retire(run)
end

-- These two take more arguments than `unpack` can pass.
if operation == 'reap' then
  for i = FIRST_ARGUMENT, #ARGV do reap(ARGV[i]) end
  return
elseif operation == 'write' then
  local refused = {}
  for i = FIRST_ARGUMENT, #ARGV, 4 do
    if not write(ARGV[i], tonumber(ARGV[i + 1]), ARGV[i + 2], ARGV[i + 3]) then table.insert(refused, ARGV[i]) end
  end
  return refused
end
return operations[operation](unpack(ARGV, FIRST_ARGUMENT))
